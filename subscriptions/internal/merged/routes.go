package merged

import (
	"context"
	"slices"
	"time"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/route"
	"github.com/tidewire/tidewire/subscriptions/internal/operator"
	"github.com/tidewire/tidewire/subscriptions/internal/share"
)

const (
	// fewKeys is how many route keys any query may have. More count towards
	// limits.user_route_keys.
	fewKeys = 8
	// keyBytes is what a key takes in the registry's index, and in the source.
	keyBytes = 700
	// maxNarrow bounds the keys that one query files while the dispatcher waits.
	maxNarrow = 4096
	routeCost = time.Microsecond // of filing one key
)

// routes is how the dispatcher finds a query.
//
// The source always brings all that can ever matter to it, so its history has no gap
// when a list gains a value. A dynamic query is filed more narrowly, by what its operator
// watches. From a commit that may change that, and until the worker has been through
// it, the wide filters are filed too.
type routes struct {
	wide []operator.Watch // never changes

	// Guarded by Registry.mu.
	indexed, isWide bool
	narrow          map[operator.Watch]int // with the number of keys; replaced, never modified

	// Guarded by Query.mu.
	moved  bool             // narrow is out of date
	bounds []operator.Watch // nil while it is
}

func (r *routes) move() { r.moved, r.bounds = true, nil }

// follow has the source bring the query's commits. A user who has too many keys
// gets those of whole collections, and pays in matching time instead.
func (q *Query) follow(member *share.Account) {
	q.routes.wide = q.spec.Watches()
	keys := keysOf(q.routes.wide)
	switch n := max(len(keys), route.Size(keys)/keyBytes); { // many sets of fields take more than many values
	case n <= fewKeys:
	case member.TakeKeys(n):
		q.keyPayer, q.keys = member, n
	default:
		for i := range q.routes.wide {
			q.routes.wide[i].Filter = nil
		}
		keys = keysOf(q.routes.wide)
	}
	q.interest = q.registry.Timeline.Follow(keys)
}

func keysOf(watches []operator.Watch) []route.Key {
	if len(watches) == 1 {
		return route.Keys(watches[0].Collection, watches[0].Filter)
	}
	var keys []route.Key
	seen := map[route.Key]bool{}
	for _, w := range watches {
		for _, key := range route.Keys(w.Collection, w.Filter) {
			if !seen[key] {
				keys, seen[key] = append(keys, key), true
			}
		}
	}
	return keys
}

// widen is called under the query's lock, before the dispatcher routes the next commit.
func (q *Query) widen() {
	q.routes.move()
	r := q.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setWide(q, q.routes.indexed)
}

// narrow files the query by what its operator watches, if that has had every commit
// that could change it. The worker calls it between jobs.
func (q *Query) narrow(ctx context.Context) {
	op, ok := q.runner.op.(operator.Dynamic)
	settled := func() bool {
		return q.routes.moved && q.mode == current && q.out.unflushed == 0 &&
			!slices.ContainsFunc(q.backlog.jobs, func(j *job) bool { return j.in.MovesWatches || j.isLoad })
	}
	if q.mu.Lock(); !ok || !settled() {
		q.mu.Unlock()
		return
	}
	q.mu.Unlock()

	next, keys := q.countKeys(ctx, op.Watches())
	q.mu.Lock()
	defer q.mu.Unlock()
	if !settled() {
		return
	}
	q.routes.moved, q.routes.bounds = false, op.Bounds()
	r := q.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	if q.routes.indexed && keys <= maxNarrow {
		r.setNarrow(q, next)
		r.setWide(q, false)
	}
}

// countKeys stops once there are too many.
func (q *Query) countKeys(ctx context.Context, watches []operator.Watch) (counts map[operator.Watch]int, all int) {
	q.registry.mu.Lock()
	known := q.routes.narrow
	q.registry.mu.Unlock()
	turns := share.NewTurns(ctx, &q.payers, lightWork)
	defer turns.Yield()
	counts = make(map[operator.Watch]int, min(len(watches), maxNarrow))
	for _, w := range watches {
		n := known[w]
		if n == 0 {
			n = len(route.Keys(w.Collection, w.Filter))
			turns.Spend(time.Duration(n) * 2 * routeCost)
		}
		if counts[w], all = n, all+n; all > maxNarrow {
			break
		}
	}
	return counts, all
}

// setIndexed starts or stops the routing of commits to q, and returns the position
// after which it starts, or zero if nothing starts.
func (r *Registry) setIndexed(q *Query, on bool) fanout.Position {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !on:
		r.removeFromIndex(q)
	case !q.routes.indexed && r.queries[q.key] == q:
		return r.addToIndex(q)
	}
	return 0
}

func (r *Registry) addToIndex(q *Query) (after fanout.Position) {
	if q.interest != nil {
		q.routes.indexed = true
		r.setWide(q, true)
		if q.spec.Timed() {
			r.timed[q] = struct{}{}
		}
	}
	return max(r.routed, r.Timeline.Position())
}

func (r *Registry) removeFromIndex(q *Query) {
	q.routes.indexed = false
	r.setWide(q, false)
	r.setNarrow(q, nil)
	delete(r.timed, q)
}

func (r *Registry) setWide(q *Query, on bool) {
	if q.routes.isWide == on {
		return
	}
	q.routes.isWide = on
	for _, w := range q.routes.wide {
		if on {
			r.index.Add(w.Collection, w.Filter, q)
		} else {
			r.index.Remove(w.Collection, w.Filter, q)
		}
	}
}

func (r *Registry) setNarrow(q *Query, next map[operator.Watch]int) {
	for w := range next {
		if _, filed := q.routes.narrow[w]; !filed {
			r.index.Add(w.Collection, w.Filter, q)
		}
	}
	for w := range q.routes.narrow {
		if _, stays := next[w]; !stays {
			r.index.Remove(w.Collection, w.Filter, q)
		}
	}
	q.routes.narrow = next
}
