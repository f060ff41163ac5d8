// Package merged runs the effective queries of an instance. Subscriptions with the
// same one share it, and so share its matching, its state, its reads and its encoding.
//
// A Query gives each commit to its operator and the resulting delta to delivery. It
// does so on the dispatcher's goroutine when that is quick, and otherwise on a worker
// of its own. A Cursor brings one client from wherever it stands to the query's live
// end. Neither knows what a subscription is, or which kind of operator it runs.
package merged

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/cost"
	"github.com/tidewire/tidewire/internal/fault"
	"github.com/tidewire/tidewire/internal/limits"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/namespace"
	"github.com/tidewire/tidewire/internal/protocol"
	"github.com/tidewire/tidewire/internal/route"
	"github.com/tidewire/tidewire/subscriptions/internal/delivery"
	"github.com/tidewire/tidewire/subscriptions/internal/operator"
	"github.com/tidewire/tidewire/subscriptions/internal/share"
	"github.com/tidewire/tidewire/subscriptions/internal/store"
	"github.com/tidewire/tidewire/subscriptions/internal/timeline"
)

// Services is what all queries use.
type Services struct {
	// Life ends all that the queries start.
	Life context.Context
	// Spawn runs work in a goroutine that the hub waits for, unless Life has ended.
	Spawn    func(work func())
	Timeline *timeline.Timeline
	Store    *store.Store
	Memory   *share.Pool
	// Departed pays for the queries that linger.
	Departed *share.Account
	Signer   *delivery.Signer
	Metrics  *metrics.Metrics
}

// Key is equal for subscriptions that can be sent the same bytes.
type Key struct {
	Identity delivery.Identity
	// Schemas is no part of Identity, so that a feed goes on when its client gains a database.
	Schemas  string
	Throttle time.Duration
	Format   protocol.Format
	Once     bool
}

// Registry holds the merged queries, and finds those that a commit may concern.
type Registry struct {
	Services
	limits   atomic.Pointer[limits.Limits]
	count    atomic.Int64 // of queries
	children childTable

	mu          sync.Mutex // guards the fields below, and each query's routes; no Query.mu is taken under it
	queries     map[Key]*Query
	wheel       wheel
	index       route.Index[*Query]
	timed       map[*Query]struct{} // those of the index that need ticks
	lingering   map[*Query]lingering
	lingerBytes int
	routed      fanout.Position // the last commit that was looked up in index

	// Dispatch's scratch space.
	change *fanout.Change
	hit    []*Query
	onHit  func(*Query)
	meter  cost.Meter
}

// NewRegistry returns a registry with no queries.
func NewRegistry(s Services) *Registry {
	r := &Registry{Services: s, queries: map[Key]*Query{}, timed: map[*Query]struct{}{}, lingering: map[*Query]lingering{}}
	r.children.entries = map[operator.ChildKey]*childEntry{}
	r.onHit = func(q *Query) {
		if q.hits.Add(r.change) {
			r.hit = append(r.hit, q)
		}
	}
	return r
}

// Advance dispatches the ticks up to a position. It comes before each commit, and
// before the end of each batch.
func (r *Registry) Advance(to fanout.Position) {
	for tick := range operator.Ticks(cmp.Or(r.Timeline.Position(), to), to) {
		r.Dispatch(&fanout.Commit{At: tick})
		r.Timeline.Pass(tick)
	}
}

// Dispatch gives a commit to the queries that it may concern. One goroutine calls
// it, in commit order, which is what keeps that order across subscriptions.
func (r *Registry) Dispatch(commit *fanout.Commit) {
	r.mu.Lock()
	for _, r.change = range commit.Changes {
		fanout.Route(&r.index, r.change, r.onHit)
	}
	if len(commit.Changes) == 0 {
		r.hit = slices.AppendSeq(r.hit, maps.Keys(r.timed))
	}
	r.change, r.routed = nil, commit.At
	r.mu.Unlock()
	if len(r.hit) == 0 {
		return
	}

	var behind []*Query
	now := time.Now()
	for _, q := range r.hit {
		if q.dispatch(commit.At, q.hits, now, &r.meter) {
			behind = append(behind, q)
		}
		// Wherever the query stands: a snapshot from after this commit has read the view.
		if i := slices.IndexFunc(q.hits, (*fanout.Change).CreatesView); i >= 0 && namespace.Collection(q.spec.Collection) != "" {
			q.update(commit.At, func() error { return timeline.ViewError(q.hits[i].Collection) })
		}
		q.hits.Reset()
	}
	clear(r.hit)
	if r.hit = r.hit[:0]; behind != nil {
		r.startWorkers(behind)
	}
}

// startWorkers does not make the dispatcher wait, for there may be thousands.
func (r *Registry) startWorkers(queries []*Query) {
	r.Spawn(func() {
		for _, q := range queries {
			r.Spawn(q.work)
		}
	})
}

// Join returns the query for key, with one more member. The caller must Leave it.
func (r *Registry) Join(spec *operator.Spec, key Key, member *share.Account) (*Query, error) {
	if q, err := r.join(key, member, nil); q != nil || err != nil {
		return q, err
	}
	fresh, err := newQuery(r, spec, key, member)
	if err != nil {
		return nil, err
	}
	q, err := r.join(key, member, fresh)
	if q != fresh {
		fresh.release()
	}
	return q, err
}

// join adds member to the query that exists, or else registers fresh, which may be nil.
func (r *Registry) join(key Key, member *share.Account, fresh *Query) (*Query, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch q := r.queries[key]; {
	case q != nil:
		q.payers.Add(member)
		r.stopLingering(q)
		return q, nil
	case len(r.queries)-len(r.lingering) >= r.Limits().Queries:
		return nil, fault.LimitExceeded.Errorf("this instance has reached limits.queries (%d distinct queries)", r.Limits().Queries).Retryable()
	case fresh != nil:
		fresh.applied = r.addToIndex(fresh)
		fresh.snapshots.ChangedAt = fresh.applied // for all it knows
		r.queries[key] = fresh
		r.wheel.add(fresh, member)
		r.countQueries()
	}
	return fresh, nil
}

// leave reports whether member was the last, and the query must close.
func (r *Registry) leave(q *Query, member *share.Account, stay lingering) (last bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last = q.payers.Remove(member) == 0 && !r.startLingering(q, stay); last {
		r.unregister(q)
	}
	return last
}

func (r *Registry) remove(q *Query) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unregister(q)
}

func (r *Registry) unregister(q *Query) {
	if r.queries[q.key] == q {
		delete(r.queries, q.key)
		r.wheel.remove(q)
		r.removeFromIndex(q)
		r.stopLingering(q)
	}
}

func (r *Registry) countQueries() {
	r.count.Store(int64(len(r.queries)))
	r.Metrics.Queries.Set(float64(len(r.queries) - len(r.lingering)))
}

// position returns the last commit that the dispatcher has routed, or a later position.
func (r *Registry) position() fanout.Position {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(r.routed, r.Timeline.Position())
}

// Stats describes a query without its values.
type Stats struct {
	Collection  string
	Shape       string
	Subscribers int
	Deliveries  uint64
}

// Busiest returns the n queries that have made the most deliveries.
func (r *Registry) Busiest(n int) []Stats {
	type ranked struct {
		Stats
		spec *operator.Spec
	}
	busier := func(a, b ranked) int {
		return cmp.Or(cmp.Compare(b.Deliveries, a.Deliveries), cmp.Compare(b.Subscribers, a.Subscribers))
	}
	var top []ranked
	for _, q := range slices.DeleteFunc(r.inSlots(0, wheelSlots), func(q *Query) bool { return q.lingers.Load() }) {
		next := ranked{Stats{Subscribers: q.payers.Members(), Deliveries: q.deliveries.Load()}, q.spec}
		if place, _ := slices.BinarySearchFunc(top, next, busier); place < n {
			top = slices.Insert(top, place, next)[:min(len(top)+1, n)]
		}
	}
	stats := make([]Stats, len(top))
	for i, q := range top {
		stats[i] = Stats{namespace.Text(q.spec.Collection), q.spec.Shape(), q.Subscribers, q.Deliveries}
	}
	return stats
}

// SetLimits must be called before the first Join, and may be called again.
func (r *Registry) SetLimits(l limits.Limits) { r.limits.Store(&l) }

// Limits returns those in force.
func (r *Registry) Limits() *limits.Limits { return r.limits.Load() }
