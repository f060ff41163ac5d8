//go:build !linux && !darwin

package socket

import "net"

// directWriter writes nothing, so that every write goes through the backlog. On
// Windows, Go has no write that cannot block.
type directWriter struct{}

func (*directWriter) init(net.Conn) {}

func (*directWriter) works() bool { return false }

func (*directWriter) write([]byte) (int, error) { return 0, nil }
