package merged

import (
	"context"
	"errors"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/delta"
	"github.com/tidewire/tidewire/internal/outbox"
	"github.com/tidewire/tidewire/subscriptions/internal/delivery"
	"github.com/tidewire/tidewire/subscriptions/internal/share"
	"github.com/tidewire/tidewire/subscriptions/internal/snapshot"
	"github.com/tidewire/tidewire/subscriptions/internal/store"
	"github.com/tidewire/tidewire/subscriptions/internal/timeline"
)

// tailBytes bounds what is encoded for one client under Query.mu.
const tailBytes = 256 << 10

// Place is how far a client has been brought.
type Place struct {
	delivery.Mark
	// on is the query whose result the client is known to hold at At. A stateful
	// query must find any other place by the digest of its rows.
	on *Query
}

// Client is what a cursor needs to know of the one whom it serves.
type Client struct {
	Account *share.Account
	// Earliest is the oldest position at which the client may be shown a result.
	Earliest fanout.Position
	// Now includes all writes made before the client asked. Zero has the cursor find out.
	Now fanout.Position
	// OwnRead keeps Load from sharing a read, after snapshot.ErrOutrun.
	OwnRead bool
	// Collapse lets a replay send only the net change to each document.
	Collapse bool
	// Send waits for room and queues a message. If that is a whole delta, to is where
	// it brings the client.
	Send func(ctx context.Context, m *outbox.Message, to *Place) error
}

// Cursor brings one client from its place to the live end of a query: by Load if it
// needs a snapshot, and then by Replay until Attach succeeds. It belongs to one
// goroutine. A delta.Reset from any method means that the client needs a snapshot,
// and a *ClosedError that it needs another query.
type Cursor struct {
	Place
	Client
	Pager timeline.Pager

	query *Query
	held  delivery.Held // what a replay that collapses has yet to send

	// After a snapshot on shards.
	overlapEnd fanout.Position
	shown      snapshot.IDs
}

// Cursor returns a cursor for a member of q.
func (q *Query) Cursor(from Place, client Client) *Cursor {
	return &Cursor{Place: from, Client: client, query: q, Pager: timeline.Pager{Timeline: q.registry.Timeline, Patience: q.patience(), User: share.NameOf(client.Account)}}
}

// watch returns a context that also ends when the query closes, and a function that
// ends it and puts the query's error in place of whatever that caused.
func (c *Cursor) watch(ctx context.Context) (context.Context, func(*error)) {
	ctx, done := c.query.life.bind(ctx)
	return ctx, func(err *error) {
		done()
		if closed := c.query.Err(); *err != nil && closed != nil {
			*err = closed
		}
	}
}

// present returns a position that includes all writes made before the client
// asked, and at which it may be shown a result.
func (c *Cursor) present(ctx context.Context) (_ fanout.Position, err error) {
	if c.Now == 0 {
		if c.Now, err = c.Pager.Now(ctx); err != nil {
			return 0, err
		}
	}
	return max(c.Now, c.Earliest, c.At), nil
}

// AwaitPresent gives the stream a moment to bring what was written before the client
// asked, so that it comes before ready.
func (c *Cursor) AwaitPresent(ctx context.Context) error {
	now, err := c.present(ctx)
	if err != nil {
		return err
	}
	return c.Pager.Approach(ctx, now)
}

// Check has MongoDB check the parts of the query that only it can.
func (c *Cursor) Check(ctx context.Context) error {
	if err := c.refuseView(ctx); err != nil {
		return err
	}
	if read, ok := c.query.spec.Check(); ok {
		for _, err := range c.query.registry.Store.For(store.Pipeline, c.Account).Read(ctx, read, 0) {
			return err
		}
	}
	return nil
}

func (c *Cursor) refuseView(ctx context.Context) (err error) {
	ctx, done := c.watch(ctx)
	defer done(&err)
	isView := c.Pager.IsView
	if c.query.interest != nil {
		isView = c.query.interest.IsView
	}
	for _, name := range c.query.spec.Collections() {
		if err := timeline.RefuseView(ctx, isView, name); err != nil {
			return err
		}
	}
	return nil
}

// Verify checks that the place, which is from a token, is in MongoDB's history.
// After a restore it may not be, and the client then stands nowhere.
func (c *Cursor) Verify(ctx context.Context) error {
	var stamp fanout.Stamp
	if !c.query.spec.Stateful() { // else the digest of the rows will tell
		stamp = c.Rows
	}
	err := c.Pager.Verify(ctx, stamp, c.At)
	if !errors.Is(err, fanout.ErrHistoryLost) {
		return err
	}
	c.Place = Place{}
	return c.query.forFeed(delta.HistoryLost)
}

// NeedsRows reports whether Replay has to wait for a stateful query's rows, as Load does.
func (c *Cursor) NeedsRows() bool { return c.query.spec.Stateful() && c.on != c.query }

// locate finds a resuming client's place by the digest in its token. That needs no
// history: a client that holds the same rows has missed nothing that it must see.
func (c *Cursor) locate(ctx context.Context) error {
	if !c.NeedsRows() {
		return nil
	}
	q, from := c.query, c.Mark
	var at fanout.Position
	var found bool
	err := c.withRows(ctx, func() {
		if now := q.flushed(); now.Rows == from.Rows {
			at, found = now.At, true
		} else if q.out.throttle == nil { // the log holds more than the net change
			at, found = q.out.log.Find(from)
		}
	})
	switch {
	case err != nil:
		return err
	case !found:
		return delta.TooFarBehind
	}
	c.At, c.on = at, q
	return nil
}

// Inherit takes the place, which is on another query, to be one on this query. The
// caller knows that the two had the same result there.
func (c *Cursor) Inherit(ctx context.Context) (err error) {
	q := c.query
	if !q.spec.Stateful() {
		return nil
	}
	ctx, done := c.watch(ctx)
	defer done(&err)
	if _, err := q.interest.Covered(ctx); err != nil {
		return err
	}
	q.start(c.At, true)
	var logged bool
	err = c.withRows(ctx, func() {
		// An entry of a throttled query's log may span the place.
		logged = q.out.log.Floor == c.At || q.out.log.Floor < c.At && q.out.throttle == nil
	})
	if err == nil && !logged {
		return delta.AccessChanged
	}
	c.on = q
	return err
}
