package merged

import (
	"cmp"
	"context"
	"time"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/delta"
	"github.com/tidewire/tidewire/internal/outbox"
	"github.com/tidewire/tidewire/internal/protocol"
	"github.com/tidewire/tidewire/subscriptions/internal/delivery"
	"github.com/tidewire/tidewire/subscriptions/internal/operator"
)

// outlet is a query's side of delivery.
type outlet struct {
	audience delivery.Audience
	dropped  []dropped // since the lock was taken
	throttle *throttle // nil for none; the pointer never changes

	told      fanout.Position // of the last token that went to the audience
	idleTicks int             // since then

	// For a stateful query.
	log       delivery.Log
	digest    delivery.Digest // of the rows as last flushed
	size      int             // of the operator
	unflushed fanout.Position // the first commit that it holds back for the throttle, or zero
}

type dropped struct {
	listener *delivery.Listener
	why      error // nil for a full queue
}

func (o *outlet) close() {
	o.log = delivery.Log{}
	o.audience.Rest()
	if t := o.throttle; t != nil && t.timer != nil {
		t.timer.Stop()
	}
}

// outcome is what a job came to.
type outcome struct {
	delta  delta.Delta
	mark   delivery.Mark   // that the delta leads to
	lines  []protocol.Line // the delta, encoded, unless a throttle holds it
	size   int             // of a stateful operator
	diffed time.Duration   // what its patches have cost
}

// finish flushes the operator after a job, and encodes what has changed. It is the
// runner's owner that calls it, so the worker does this without the lock.
func (q *Query) finish(j *job) (out outcome, err error) {
	r := &q.runner
	if out.mark.At = j.at; j.flush {
		if out.delta, err = r.op.Flush(); err != nil {
			return out, err
		}
	}
	if op, ok := r.op.(operator.Stateful); ok && q.spec.Stateful() {
		if out.mark.At = r.at; j.isLoad || !out.delta.Empty() {
			out.mark.Rows = op.Digest()
		}
	}
	if out.size, err = r.charge(); err != nil {
		return out, err
	}
	if q.out.throttle == nil && !j.isLoad {
		out.lines = q.codec.Delta(out.delta, out.mark)
		out.diffed = q.codec.DiffCost(out.delta, out.lines)
	}
	return out, nil
}

// publish sends a job's outcome on its way.
func (q *Query) publish(j *job, out outcome) error {
	o := &q.out
	before := delivery.Mark{At: cmp.Or(o.unflushed, j.at) - 1, Rows: o.digest}
	if o.size = out.size; j.isLoad || !out.delta.Empty() {
		o.digest, q.rows = out.mark.Rows, nil
		q.copies.Retire(out.delta)
	}
	switch {
	case j.isLoad:
		o.log.Floor = j.at
		return nil
	case !j.flush:
		if !j.in.Empty() {
			o.unflushed = before.At + 1
			o.throttle.noteCommit(j.in.Committed)
			q.armThrottle()
		}
		return nil
	case o.throttle != nil:
		if o.unflushed = 0; !out.delta.Empty() {
			o.throttle.noteCommit(j.in.Committed)
		}
		return q.hold(out, before)
	case j.pending != nil:
		if err := q.weigh(j, out.lines); err != nil {
			q.backlog.resolve(j) // it has left the backlog, so closing the query would not
			return err
		}
		q.backlog.resolve(j, out.lines...)
	case out.lines != nil:
		m := outbox.NewMessage(out.lines...)
		q.broadcast(j, m)
	default:
		return nil
	}
	if out.lines != nil {
		o.told, o.idleTicks = j.at, 0
	}
	q.record(before, out.lines)
	return nil
}

// broadcast queues a commit's message. A listener whose queue is full is dropped instead.
func (q *Query) broadcast(j *job, m *outbox.Message) {
	m.Committed = j.in.Committed
	sent, full := q.out.audience.Broadcast(j.at, m)
	q.count(sent)
	for _, l := range full {
		q.drop(l, nil)
		l.After = j.at - 1
	}
	if q.spec.Stateful() {
		q.out.log.Append(delivery.Entry{At: j.at, Message: m})
	}
}

// record completes the first pending entry of a stateful query's log.
func (q *Query) record(before delivery.Mark, lines []protocol.Line) {
	if q.spec.Stateful() {
		q.out.log.Resolve(before.Rows, lines)
		q.out.log.Trim(q.logBytes())
	}
}

// logBytes returns what the log may hold. A log is worth as much as the snapshot
// that it saves. Those of small results get more, from a budget that all share.
func (q *Query) logBytes() int {
	const ample = 256 << 10
	share := q.registry.Limits().AllStateBytes / 4 / max(int(q.registry.count.Load()), 1)
	return max(q.out.size, min(share, ample))
}

func (q *Query) count(deliveries int) {
	q.deliveries.Add(uint64(deliveries))
	q.registry.Metrics.Deliveries.Add(float64(deliveries))
}

// offer queues a message that l must not miss, or else drops l.
func (q *Query) offer(l *delivery.Listener, m *outbox.Message) {
	if !l.Queue.Offer(l.ID, m) {
		q.drop(l, nil)
	}
}

// drop puts l out of the audience. Query.update tells its subscriber.
func (q *Query) drop(l *delivery.Listener, why error) {
	q.detach(l)
	q.out.dropped = append(q.out.dropped, dropped{l, why})
}

func (q *Query) detach(l *delivery.Listener) {
	if t := q.out.throttle; t != nil {
		l.After = q.markOf(l).At
		t.Forget(l)
	} else {
		l.After = max(l.After, q.head())
	}
	q.out.audience.Remove(l)
	if q.backlog.pendings > 0 {
		q.backlog.holders = append(q.backlog.holders, holder{l.Queue, l.ID, q.head()})
	}
}

// Detach stops sending to l, unless that has happened already, and returns where its
// client stands once it has read all that was queued.
func (q *Query) Detach(l *delivery.Listener) Place {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l.Listening() {
		q.detach(l)
	}
	return Place{Mark: delivery.Mark{At: l.After}, on: q}
}

// markOf returns the mark of all that has been queued for l, short of pending messages.
func (q *Query) markOf(l *delivery.Listener) delivery.Mark {
	m, waiting := l.Waiting()
	if !waiting {
		m = q.flushed()
	}
	m.At = max(m.At, l.After)
	return m
}

// Await returns nil if l has been sent all commits up to a position, and otherwise a
// channel to wait on before asking again. That may never close if l is dropped.
func (q *Query) Await(l *delivery.Listener, goal fanout.Position) <-chan struct{} {
	return q.await(goal, func() fanout.Position {
		if !l.Listening() { // its pending messages may have come to nothing
			return 0
		}
		return q.markOf(l).At
	})
}

// about returns a message about a mark, which follows all that has been queued.
func (q *Query) about(m delivery.Mark, line func(delivery.Mark) protocol.Line) *outbox.Message {
	if q.backlog.pendings == 0 {
		return outbox.NewMessage(line(m))
	}
	const size = 96 // a line with a token
	m.At = max(m.At, q.head())
	return q.later(size, func(context.Context) ([]protocol.Line, error) {
		q.mu.Lock()
		m.Rows = q.out.digest
		q.mu.Unlock()
		return []protocol.Line{line(m)}, nil
	})
}

// tell sends each listener a line about its own mark. If since is not zero, the line
// is only a courtesy, for those whose mark is later than that.
func (q *Query) tell(since fanout.Position, line func(delivery.Mark) protocol.Line) {
	var last delivery.Mark
	var message *outbox.Message
	for l := range q.out.audience.All() {
		m := q.markOf(l)
		if since != 0 && m.At <= max(since, l.After) {
			continue
		}
		if message == nil || m != last {
			last, message = m, q.about(m, line)
		}
		if since == 0 {
			q.offer(l, message)
		} else {
			l.Queue.Offer(l.ID, message) // a client that is not reading loses nothing by missing it
		}
	}
}
