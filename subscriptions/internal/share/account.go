// Package share divides an instance's matching time, reads and memory between
// its users, so that the one who asks for too much is the one who waits.
//
// A signed-in user has one Account, however many connections there are. Each
// anonymous connection has its own. Work that serves several of them is paid by a
// Group, which charges whichever of them can best afford it.
package share

import (
	"cmp"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/limits"
	"github.com/tidewire/tidewire/internal/metrics"
)

// Ledger holds the accounts of an instance. It is safe for concurrent use.
type Ledger struct {
	// Memory is what windows, groups, throttles and large queries hold.
	Memory *Pool

	limits  atomic.Pointer[limits.Engine]
	metrics *metrics.Metrics
	epoch   time.Time
	cores   *Slots // for work that is off the dispatcher's path
	heavy   credit // of all users together

	mu     sync.Mutex // guards users, slowed and each Account's connections
	users  map[string]*Account
	slowed map[who]*Slowdown
}

// who is how operators know a user, across its connections.
type who struct {
	name      string
	anonymous bool
}

// Account is one user's standing.
type Account struct {
	ledger      *Ledger
	name        string
	anonymous   bool
	connections int32
	keys        atomic.Int32
	credit      credit
}

// NewLedger returns a ledger with no accounts.
func NewLedger(lim limits.Engine, m *metrics.Metrics) *Ledger {
	for _, cause := range []Cause{Matching, Reads, Memory, RouteKeys} { // an alert on a series' growth needs its zero
		m.Slowed.WithLabelValues(string(cause))
	}
	l := &Ledger{
		Memory:  newPool(m),
		metrics: m,
		epoch:   time.Now(),
		cores:   NewSlots(max(1, runtime.GOMAXPROCS(0)/2), ""),
		users:   map[string]*Account{},
		slowed:  map[who]*Slowdown{},
	}
	l.SetLimits(lim)
	return l
}

// SetLimits changes the shares. Memory that is held above a lower limit stays until some claim grows.
func (l *Ledger) SetLimits(lim limits.Engine) {
	l.limits.Store(&lim)
	l.Memory.mu.Lock()
	defer l.Memory.mu.Unlock()
	l.Memory.limit = lim.AllStateBytes
}

// Open returns the account of a connection, which must Close it. user is empty for
// an anonymous client, which operators then know by its address.
func (l *Ledger) Open(user, address string) *Account {
	if user == "" {
		return &Account{ledger: l, name: address, anonymous: true}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.users[user]
	if a == nil {
		a = &Account{ledger: l, name: user}
		l.users[user] = a
	}
	a.connections++
	return a
}

// Who returns the user, or else the address of an anonymous client.
func (a *Account) Who() (user, address string) {
	if a.anonymous {
		return "", a.name
	}
	return a.name, ""
}

// Close undoes one Open.
func (a *Account) Close() {
	if a.anonymous {
		return
	}
	l := a.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.connections--; a.connections == 0 {
		delete(l.users, a.name)
	}
}

// TakeKeys reports whether the user may have n more route keys, and if so counts them.
func (a *Account) TakeKeys(n int) bool {
	if int(a.keys.Add(int32(n))) > a.ledger.limits.Load().UserRouteKeys {
		a.ReturnKeys(n)
		a.Slowed(RouteKeys)
		return false
	}
	return true
}

// ReturnKeys undoes TakeKeys.
func (a *Account) ReturnKeys(n int) { a.keys.Add(-int32(n)) }

// Cause is the share that a user has run out of. It is also a metric's label.
type Cause string

// The causes.
const (
	Matching  Cause = "matching"   // a query fell behind
	Reads     Cause = "reads"      // a read waited behind the user's own
	Memory    Cause = "memory"     // spare rows were dropped, or a subscription was ended
	RouteKeys Cause = "route_keys" // a query must look at every change to its collection
)

const (
	maxSlowdowns = 32
	slowdownTime = 5 * time.Minute
)

// Slowdown says how often, and why, one user has been held back lately.
type Slowdown struct {
	User      string // the address, if Anonymous
	Anonymous bool
	Times     map[Cause]int
	Last      time.Time
}

// Slowed records that the user was held back.
func (a *Account) Slowed(cause Cause) {
	l := a.ledger
	l.metrics.Slowed.WithLabelValues(string(cause)).Inc()
	l.mu.Lock()
	defer l.mu.Unlock()
	key := who{a.name, a.anonymous}
	s := l.slowed[key]
	if s == nil {
		if len(l.slowed) == maxSlowdowns {
			delete(l.slowed, l.leastRecent())
		}
		s = &Slowdown{User: a.name, Anonymous: a.anonymous, Times: map[Cause]int{}}
		l.slowed[key] = s
	}
	s.Times[cause]++
	s.Last = time.Now()
}

func (l *Ledger) leastRecent() (oldest who) {
	var last time.Time
	for key, s := range l.slowed {
		if last.IsZero() || s.Last.Before(last) {
			oldest, last = key, s.Last
		}
	}
	return oldest
}

// Slowdowns returns the users who were held back in the last few minutes, latest first.
func (l *Ledger) Slowdowns() []Slowdown {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.slowed, func(_ who, s *Slowdown) bool { return time.Since(s.Last) > slowdownTime })
	var all []Slowdown
	for _, s := range l.slowed {
		all = append(all, Slowdown{s.User, s.Anonymous, maps.Clone(s.Times), s.Last})
	}
	slices.SortFunc(all, func(a, b Slowdown) int { return cmp.Or(b.Last.Compare(a.Last), cmp.Compare(a.User, b.User)) })
	return all
}
