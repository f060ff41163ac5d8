package merged

import (
	"cmp"
	"context"
	"iter"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/fault"
	"github.com/tidewire/tidewire/internal/outbox"
	"github.com/tidewire/tidewire/internal/wake"
	"github.com/tidewire/tidewire/subscriptions/internal/delivery"
	"github.com/tidewire/tidewire/subscriptions/internal/operator"
	"github.com/tidewire/tidewire/subscriptions/internal/share"
	"github.com/tidewire/tidewire/subscriptions/internal/snapshot"
	"github.com/tidewire/tidewire/subscriptions/internal/store"
)

// Load sends the whole result, and moves the cursor to its position. A feed has no
// result, and only moves to the present.
//
// digest is the hashes of what the client has. mayShow is asked about the position
// before anything is sent. If overlaps is true, Reconcile must follow.
func (c *Cursor) Load(ctx context.Context, digest string, mayShow func(fanout.Position) error) (overlaps bool, err error) {
	ctx, done := c.watch(ctx)
	defer done(&err)
	c.held, c.Pager.Waited = delivery.Held{}, 0
	q := c.query
	if q.spec.Stateful() {
		return false, c.loadRows(ctx, digest, mayShow)
	}
	if err := c.startDynamic(ctx); err != nil {
		return false, err
	}
	at, err := c.coveredPresent(ctx)
	if err != nil || q.spec.IsFeed() {
		c.Place = Place{Mark: delivery.Mark{At: at}}
		return false, err
	}

	read, err := c.joinRead(ctx, at)
	if err != nil {
		return false, err
	}
	defer read.Leave()
	at = max(at, read.At)
	if err := mayShow(at); err != nil {
		return false, err
	}
	if err := read.CopyTo(ctx, digest, c.sender(ctx)); err != nil {
		return false, err
	}
	c.Place = Place{Mark: delivery.Mark{At: at}}
	if q.spec.Once() || !c.Pager.Sharded() {
		return false, nil
	}
	c.shown = read.IDs
	c.overlapEnd, err = q.registry.Store.For(store.Snapshot, c.Account).ClusterTime(ctx)
	return c.overlapEnd > at, err
}

// coveredPresent is present, at a position after which the source brings the query's commits.
func (c *Cursor) coveredPresent(ctx context.Context) (fanout.Position, error) {
	now, err := c.present(ctx)
	if err != nil || c.query.interest == nil {
		return now, err
	}
	covered, err := c.query.interest.Covered(ctx)
	return max(now, covered), err
}

func (c *Cursor) joinRead(ctx context.Context, at fanout.Position) (read *snapshot.Read, _ error) {
	q := c.query
	if c.OwnRead { // a read of its own goes at its pace, so that it gets through
		return q.startRead(at), nil
	}
	err := wake.Until(ctx, func() (wait <-chan struct{}) {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.mode == closed {
			return make(chan struct{}) // ctx is about to end
		}
		read, wait = q.snapshots.Join(at, q.interest != nil && q.head() >= at, q.startRead)
		return wait
	})
	return read, err
}

func (q *Query) startRead(at fanout.Position) *snapshot.Read {
	ctx, done := q.life.bind(q.registry.Life)
	read, ctx := snapshot.New(ctx, at, &q.codec, q.registry.Memory, &q.payers)
	if q.runner.sharded {
		read.IDs = snapshot.IDs{}
	}
	q.registry.Spawn(func() {
		defer done()
		read.Produce(ctx, q.documents(ctx, read))
	})
	return read
}

// documents yields what clients see of each document in a read.
func (q *Query) documents(ctx context.Context, read *snapshot.Read) iter.Seq2[bson.Raw, error] {
	reader, most := q.registry.Store.For(store.Snapshot, &q.payers), q.registry.Limits().StateBytes
	reader.Holding = func(bytes int) error { return read.Holding(bytes + read.IDs.Bytes()) }
	return func(yield func(bson.Raw, error) bool) {
		turns := share.NewTurns(ctx, &q.payers, lightWork) // for its lists
		defer turns.Yield()
		env := operator.Env{At: read.At, Meter: &turns.Meter, Read: func(r operator.Read) iter.Seq2[bson.Raw, error] {
			return reader.Read(ctx, r, read.At)
		}}
		for doc, err := range q.spec.Snapshot(env, *q.registry.Limits()) {
			if err == nil && read.IDs != nil && !read.IDs.Add(doc.Lookup("_id")) {
				continue
			}
			if read.IDs.Bytes() > most {
				err = fault.LimitExceeded.Errorf("on a sharded cluster, limits.state_bytes (%d) allows a result of %d documents; narrow the query", most, len(read.IDs)-1)
			}
			if !yield(q.spec.Visible(doc), err) {
				return
			}
		}
	}
}

// sender returns a function that sends a part of a snapshot, which may be nil.
func (c *Cursor) sender(ctx context.Context) func(*outbox.Message) error {
	return func(m *outbox.Message) error {
		if m == nil {
			return nil
		}
		return c.Send(ctx, m, nil)
	}
}

func (c *Cursor) loadRows(ctx context.Context, digest string, mayShow func(fanout.Position) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	q := c.query
	var rows *snapshot.Rows
	var mark delivery.Mark
	err := c.withRows(ctx, func() {
		if op, ok := q.runner.op.(operator.Stateful); ok && q.rows == nil {
			q.rows = snapshot.NewRows(op.Rows())
		}
		if q.copies == nil {
			q.copies = snapshot.NewCopies(q.registry.Memory, &q.payers)
		}
		rows, mark = q.rows, q.flushed()
		q.copies.Open(ctx, rows, cancel)
	})
	if err == nil {
		err = mayShow(mark.At)
	}
	if err == nil {
		err = rows.CopyTo(&q.codec, digest, q.spec.Sorted(), c.sender(ctx))
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	c.Place = Place{mark, q}
	return nil
}

// start loads the operator, unless that has begun, and returns the query's head. The
// source must cover the query. If the dispatcher is past at, the load is where that
// stands, or else, if exactly is set, the query starts behind.
func (q *Query) start(at fanout.Position, exactly bool) (head fanout.Position) {
	q.change(func() {
		if q.mode == unloaded {
			routed := max(q.head(), q.registry.position())
			if q.mode, q.applied = current, max(at, routed); exactly && at < routed {
				q.mode, q.applied, q.backlog.skipped = behind, at, routed
				q.registry.Metrics.QueriesBehind.Inc()
			}
			q.snapshots.ChangedAt = q.applied
			q.routes.move()
			q.enqueue(&job{at: q.applied, flush: true, isLoad: true})
		}
		head = q.head()
	})
	return head
}

// startDynamic starts a query that has lists or a time to keep, but no rows.
func (c *Cursor) startDynamic(ctx context.Context) error {
	q := c.query
	if !q.spec.Dynamic() || q.interest == nil {
		return nil
	}
	covered, err := q.interest.Covered(ctx)
	if err == nil {
		c.Earliest = max(c.Earliest, q.start(covered, false))
	}
	return err
}

// withRows is Query.inOrder, once a stateful query is loaded and recent enough for the client.
func (c *Cursor) withRows(ctx context.Context, do func()) error {
	q := c.query
	now, err := c.coveredPresent(ctx)
	if err != nil {
		return err
	}
	if q.spec.Includes != nil { // other queries have their children only as far as the stream has come
		if err := c.AwaitPresent(ctx); err != nil {
			return err
		}
	}
	if q.start(now, false) < now {
		if err := c.AwaitPresent(ctx); err != nil {
			return err
		}
	}

	// A throttled query shows what its listeners have, if the client may see that.
	need := max(c.Earliest, c.At)
	if q.out.throttle == nil {
		need = max(need, min(now, c.Pager.Position()))
	}
	var flush bool
	err = wake.Until(ctx, func() <-chan struct{} {
		return q.await(need, func() fanout.Position {
			flush = q.out.throttle != nil && q.flushed().At < need
			return q.head()
		})
	})
	if err != nil {
		return err
	}
	return q.inOrder(ctx, flush, do)
}
