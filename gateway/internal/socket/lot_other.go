//go:build !linux

package socket

// lot parks nothing here: each idle socket waits on a goroutine.
type (
	lot   struct{}
	place struct{}
)

func newLot() (*lot, error) { return new(lot), nil }

func (*lot) park(*Socket) bool { return false }
func (*lot) evict(*Socket)     {}
func (*lot) close()            {}
