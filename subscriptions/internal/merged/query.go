package merged

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/wake"
	"github.com/tidewire/tidewire/subscriptions/internal/delivery"
	"github.com/tidewire/tidewire/subscriptions/internal/operator"
	"github.com/tidewire/tidewire/subscriptions/internal/share"
	"github.com/tidewire/tidewire/subscriptions/internal/snapshot"
	"github.com/tidewire/tidewire/subscriptions/internal/store"
	"github.com/tidewire/tidewire/subscriptions/internal/timeline"
)

// FreeBytes is the size up to which a query's filter and keys, or a subscription's
// plans, are not charged to limits.all_state_bytes.
const FreeBytes = 8 << 10

// mode says where a query's commits come from.
type mode uint8

const (
	unloaded mode = iota // from nowhere: it needs a load, and no client has asked for that yet
	current              // from the dispatcher
	behind               // from history, read by its worker in its users' share of time
	closed
)

// Query is one effective query. It lives while it has members. What a member's
// grant requires is not its business: each member has a guard of its own.
type Query struct {
	registry *Registry
	key      Key
	spec     *operator.Spec
	codec    delivery.Codec
	life     life
	spoke    spoke // guarded by Registry.mu

	interest timeline.Interest // nil for a query that only reads once
	routes   routes
	keyPayer *share.Account // nil unless its keys are counted
	keys     int

	payers     share.Group
	deliveries atomic.Uint64
	lingers    atomic.Bool   // written under Registry.mu
	changed    wake.Signal   // its position or its mode
	hits       timeline.Hits // the dispatcher's

	// runner belongs to the worker while there is one, and otherwise to whoever holds mu.
	runner runner

	// mu guards the fields below. Messages are queued under it, and no I/O happens.
	mu      sync.Mutex
	mode    mode
	err     error           // why it closed
	applied fanout.Position // all commits up to here have been taken in, or are of no concern
	backlog backlog
	out     outlet

	snapshots snapshot.Cache   // if it is not stateful
	rows      *snapshot.Rows   // if it is; nil until a client needs them
	copies    *snapshot.Copies // of rows, and of older ones
}

// ClosedError is the error of a query that could not get past a commit. If Err is a
// delta.Reset, its members can start again with a new query.
type ClosedError struct {
	At  fanout.Position
	Err error
}

func (c *ClosedError) Error() string { return c.Err.Error() }
func (c *ClosedError) Unwrap() error { return c.Err }

func newQuery(r *Registry, spec *operator.Spec, key Key, member *share.Account) (*Query, error) {
	q := &Query{registry: r, key: key, spec: spec, mode: current}
	q.codec = delivery.Codec{Signer: r.Signer, Identity: key.Identity, Format: key.Format}
	q.payers.Add(member)
	if spec.Loads() {
		q.mode = unloaded
	}
	if key.Throttle > 0 {
		q.out.throttle = &throttle{Throttle: delivery.Throttle{Interval: key.Throttle, InSequence: spec.Stateful()}}
	}
	if spec.Stateful() || !spec.Once() {
		q.follow(member)
	}
	switch {
	case q.interest == nil:
		q.codec.Stamp = r.Timeline.Stamp
	case !spec.Stateful():
		q.codec.Stamp = q.interest.Stamp
	}

	q.runner = runner{spec: spec, sharded: r.Timeline.Sharded(), reader: r.Store.For(store.Refill, &q.payers)}
	if base := max(0, spec.Size()+q.keys*keyBytes-FreeBytes); base > 0 || spec.Loads() {
		q.runner.claim, q.runner.base = r.Memory.Claim(&q.payers, q), base
		if _, err := q.runner.reserve(0, 0); err != nil {
			q.release()
			return nil, err
		}
	}
	q.runner.op = spec.New(operator.Host{Limits: *r.Limits(), Reserve: q.runner.reserve, Children: children{q}})
	return q, nil
}

// release gives back all that newQuery took.
func (q *Query) release() {
	q.life.end()
	q.runner.claim.Close()
	if q.interest != nil {
		q.interest.Release()
	}
	if q.keyPayer != nil {
		q.keyPayer.ReturnKeys(q.keys)
	}
}

// Spec returns the effective query, for members to use in place of their own copies.
func (q *Query) Spec() *operator.Spec { return q.spec }

// Codec returns the query's encoding.
func (q *Query) Codec() *delivery.Codec { return &q.codec }

// Undone reports whether a restore has replaced the history in which the query reached a position.
func (q *Query) Undone(at fanout.Position) bool {
	return q.interest != nil && q.interest.Stamp(at).Undone()
}

// Leave undoes Registry.Join. The member must not be listening.
func (q *Query) Leave(member *share.Account) { q.leave(member, lingering{}) }

func (q *Query) leave(member *share.Account, stay lingering) {
	if q.registry.leave(q, member, stay) {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.close(0, context.Canceled)
	}
}

// Err returns nil, or a *ClosedError.
func (q *Query) Err() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.err
}

// update changes the query under its lock, unless it has closed. An error closes
// it. The listeners that were dropped meanwhile are told afterwards, so the caller
// must hold no lock.
func (q *Query) update(at fanout.Position, change func() error) {
	q.mu.Lock()
	if q.mode != closed {
		if err := change(); err != nil {
			q.close(at, err)
		}
	}
	dropped := q.out.dropped
	q.out.dropped = nil
	q.mu.Unlock()
	for _, d := range dropped {
		d.listener.Subscriber.Dropped(d.listener, d.why)
	}
}

// change is update for what cannot fail.
func (q *Query) change(do func()) {
	q.update(0, func() error {
		do()
		return nil
	})
}

// close ends the query at the commit that it cannot get past.
func (q *Query) close(at fanout.Position, err error) {
	if q.mode == closed {
		return
	}
	if q.err = err; !errors.As(err, new(*ClosedError)) {
		q.err = &ClosedError{at, err}
	}
	for l := range q.out.audience.All() {
		q.drop(l, q.err)
	}
	if q.mode == behind {
		q.registry.Metrics.QueriesBehind.Dec()
	}
	q.mode = closed
	q.registry.remove(q)
	q.release()
	q.backlog.abandon()
	q.out.close()
	q.snapshots.Clear()
	if q.rows = nil; !q.backlog.working {
		q.runner.close()
	}
	q.changed.Broadcast()
}

// Evict implements share.Owner.
func (q *Query) Evict(err error) {
	q.registry.Spawn(func() { q.update(q.registry.Timeline.Position()+1, func() error { return err }) })
}

// DropSpare implements share.Owner.
func (q *Query) DropSpare() {
	q.registry.Spawn(func() {
		q.change(func() { q.enqueue(&job{then: func(context.Context) error { return q.runner.dropSpare() }}) })
	})
}

// head returns the position through which the query has taken in every commit.
func (q *Query) head() fanout.Position {
	if q.mode == behind {
		return q.applied
	}
	return max(q.applied, q.registry.Timeline.Position())
}

// flushed returns the mark of the last delta, or a later one with the same result.
func (q *Query) flushed() delivery.Mark {
	at := q.backlog.before(q.head())
	if q.out.unflushed != 0 {
		at = min(at, q.out.unflushed-1)
	}
	return delivery.Mark{At: at, Rows: q.out.digest}
}

// await returns nil if at, which it calls under the lock, has reached a goal, and
// otherwise a channel to wait on before asking again.
func (q *Query) await(goal fanout.Position, at func() fanout.Position) <-chan struct{} {
	// In this order: if the dispatcher had passed the goal by then, only the query is late.
	moved, dispatched := q.registry.Timeline.Moved(), q.registry.Timeline.Position()
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case at() >= goal:
		return nil
	case dispatched < goal:
		return moved
	default:
		return q.changed.Next()
	}
}

// patience is how long a replay may wait for catch-up cursors. A feed must replay
// however long it takes. A query has a way out.
func (q *Query) patience() time.Duration {
	if q.spec.IsFeed() {
		return 0
	}
	return q.registry.Limits().ReplayTime
}
