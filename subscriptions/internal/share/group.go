package share

import (
	"sync"
	"sync/atomic"

	"github.com/tidewire/tidewire/internal/wake"
)

// sampleSize is how many of a group's accounts are considered for one payment.
const sampleSize = 4

// Payer is who work is done for: an *Account or a *Group.
type Payer interface {
	// main returns the account that pays unless another is better off, and how
	// many there are.
	main() (_ *Account, of int)
	// sample returns a few of the accounts, and a channel that is closed when
	// there may be a new one.
	sample() ([]*Account, <-chan struct{})
}

func (a *Account) main() (*Account, int)                 { return a, 1 }
func (a *Account) sample() ([]*Account, <-chan struct{}) { return []*Account{a}, nil }

// Group is the accounts behind one merged query. A user who is over a share must
// not slow down those who have the same query, so any of them may pay. Add must be
// called before a Group pays for anything. It is safe for concurrent use.
type Group struct {
	payer  atomic.Pointer[Account] // the last to have been added or chosen
	size   atomic.Int32            // distinct accounts
	joined wake.Signal

	mu      sync.Mutex // guards members and counts
	members int
	counts  map[*Account]int // nil while all members have one account
}

// Add counts one more member with this account.
func (g *Group) Add(a *Account) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.counts == nil && g.members > 0 && g.payer.Load() != a {
		g.counts = map[*Account]int{g.payer.Load(): g.members}
	}
	g.members++
	if g.counts != nil {
		if g.counts[a]++; g.counts[a] > 1 {
			return
		}
	}
	g.payer.Store(a)
	g.size.Store(int32(max(1, len(g.counts))))
	g.joined.Broadcast()
}

// Remove undoes one Add, and returns how many members are left.
func (g *Group) Remove(a *Account) (left int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members--
	if g.counts[a] > 1 {
		g.counts[a]--
		return g.members
	}
	delete(g.counts, a)
	for other := range g.counts {
		g.payer.CompareAndSwap(a, other)
		g.size.Store(int32(len(g.counts)))
		break
	}
	return g.members
}

// Rest lets go of what waiting for a slot has left behind. Call it now and then.
func (g *Group) Rest() { g.joined.Broadcast() }

// Members returns how many there are.
func (g *Group) Members() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.members
}

func (g *Group) main() (*Account, int) { return g.payer.Load(), int(g.size.Load()) }

func (g *Group) sample() ([]*Account, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	accounts := []*Account{g.payer.Load()}
	for a := range g.counts {
		if len(accounts) == sampleSize {
			break
		}
		accounts = append(accounts, a)
	}
	return accounts, g.joined.Next()
}
