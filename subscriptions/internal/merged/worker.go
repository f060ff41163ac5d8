package merged

import (
	"context"
	"slices"
	"time"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/outbox"
	"github.com/tidewire/tidewire/internal/protocol"
	"github.com/tidewire/tidewire/subscriptions/internal/share"
	"github.com/tidewire/tidewire/subscriptions/internal/timeline"
)

const (
	// backlogBytes bounds the commits that wait for one query's worker. Past it, the
	// query falls behind and reads them from history.
	backlogBytes = 4 << 20
	// maxBacklogTime does the same for a dynamic query, whose matching is all in its backlog.
	maxBacklogTime = time.Second
	jobOverhead    = 256
	// quickWork is what the worker does for its backlog without waiting for a turn. The
	// dispatcher has charged for that already, and connections are waiting for it.
	quickWork = time.Millisecond
	// lightWork takes its place for a dynamic query, whose matching has not been charged.
	lightWork = 100 * time.Microsecond
)

// backlog is a query's work that cannot be done at once: a read that its operator
// needs, such as a window's refill, and all that came after it. A commit's message is
// already in the listeners' queues as a pending one. So their connections keep commit
// order, and no other connection waits.
type backlog struct {
	working  bool   // there is a worker
	jobs     []*job // the first is running
	bytes    int
	pendings int          // jobs whose message is unresolved
	holders  []holder     // of those messages, besides the audience
	claim    *share.Claim // for bytes, and for what a throttle holds; nil until needed

	// While the query is behind.
	overdue *fanout.Commit  // the first that it missed, until the worker takes it
	slowed  *share.Account  // whose time ran out, if that is why
	skipped fanout.Position // the last commit that the dispatcher may not have given it
}

// before returns at, or the last position before it that no job holds back.
func (b *backlog) before(at fanout.Position) fanout.Position {
	for _, j := range b.jobs {
		if j.isCommit {
			return min(at, j.at-1)
		}
	}
	return at
}

// waited returns how long the running job has been there, if it is a commit.
func (b *backlog) waited(now time.Time) time.Duration {
	if len(b.jobs) == 0 || !b.jobs[0].isCommit {
		return 0
	}
	return now.Sub(b.jobs[0].taken)
}

func (b *backlog) pop() {
	b.bytes -= jobOverhead + b.jobs[0].in.Bytes
	if b.jobs[0], b.jobs = nil, b.jobs[1:]; len(b.jobs) == 0 {
		b.jobs = nil
	}
}

// resolve gives a job's pending message its lines.
func (b *backlog) resolve(j *job, lines ...protocol.Line) {
	if j.pending != nil {
		j.pending.Resolve(lines...)
		j.pending = nil
		if b.pendings--; b.pendings == 0 {
			b.holders = nil
		}
	}
}

// abandon lets the queues flow again. The members must then be reset or ended.
func (b *backlog) abandon() {
	for _, j := range b.jobs {
		b.resolve(j)
	}
	b.jobs, b.overdue = nil, nil
	b.claim.Close()
}

// makeRoom reports whether the backlog can take another commit.
func (q *Query) makeRoom(bytes int) bool {
	ok := q.backlog.bytes <= backlogBytes && q.chargeWaiting(bytes) == nil
	if !ok {
		q.registry.Metrics.Overflows.WithLabelValues("backlog").Inc()
	}
	return ok
}

// chargeWaiting charges for the changes that wait in the query, and some more.
func (q *Query) chargeWaiting(more int) error {
	b := &q.backlog
	if t := q.out.throttle; t != nil {
		_, held, _ := t.Size()
		more += held
	}
	if b.claim == nil {
		b.claim = q.registry.Memory.Claim(&q.payers, q)
	}
	_, err := b.claim.Resize(b.bytes+more, 0)
	return err
}

func (q *Query) enqueue(j *job) {
	b := &q.backlog
	b.jobs, b.bytes = append(b.jobs, j), b.bytes+jobOverhead+j.in.Bytes
	if j.pending != nil {
		b.pendings++
	}
	if !b.working {
		b.working = true
		q.registry.Spawn(q.work)
	}
}

// inOrder calls do under the lock, once the operator has been through all that the
// query has taken in, and is idle. flush says whether it must also be flushed first.
// After an error, do may yet be running.
func (q *Query) inOrder(ctx context.Context, flush bool, do func()) error {
	ctx, unbind := q.life.bind(ctx)
	defer unbind()
	done := make(chan struct{})
	finish := func() {
		if ctx.Err() == nil {
			do()
		}
		close(done)
	}
	q.change(func() {
		if !q.backlog.working && !flush {
			finish()
			return
		}
		q.enqueue(&job{at: q.head(), flush: flush, then: func(context.Context) error {
			q.change(finish)
			return nil
		}})
	})
	select {
	case <-done:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Resolved waits until every pending message so far has its lines. It fails if the
// query has closed, since they may then have none.
func (q *Query) Resolved(ctx context.Context) error {
	q.mu.Lock()
	pending, err := q.backlog.pendings > 0, q.err
	q.mu.Unlock()
	if !pending {
		return err
	}
	return q.inOrder(ctx, false, func() {})
}

// later returns a pending message whose lines the worker makes in their turn.
func (q *Query) later(size int, lines func(context.Context) ([]protocol.Line, error)) *outbox.Message {
	j := &job{at: q.head(), pending: outbox.NewPending(size)}
	j.then = func(ctx context.Context) error {
		made, err := lines(ctx)
		q.update(j.at, func() error {
			q.backlog.resolve(j, made...)
			return err
		})
		return nil
	}
	q.enqueue(j)
	return j.pending
}

// work is the worker. It runs until the backlog is empty and the query is current.
func (q *Query) work() {
	ctx, done := q.life.bind(q.registry.Life)
	defer done()
	pager := &timeline.Pager{Timeline: q.registry.Timeline, Patience: q.patience(), User: share.NameOf(&q.payers)}
	free := quickWork
	if q.spec.Dynamic() {
		free = lightWork
	}
	for {
		jobs, isBehind := q.nextWork()
		switch {
		case jobs != nil:
			q.runJobs(ctx, jobs, share.NewTurns(ctx, &q.payers, free))
		case isBehind:
			q.catchUp(ctx, pager)
		default:
			return
		}
		q.narrow(ctx)
	}
}

func (q *Query) nextWork() (jobs []*job, isBehind bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := &q.backlog
	if b.working = len(b.jobs) > 0 || q.mode == behind; b.working {
		return slices.Clone(b.jobs), q.mode == behind
	}
	if q.mode == closed {
		q.runner.close()
	} else if b.claim != nil {
		_ = q.chargeWaiting(0) // only growth fails
	}
	return nil, false
}

// runJobs closes the query if one of them fails.
func (q *Query) runJobs(ctx context.Context, jobs []*job, turns *share.Turns) {
	defer turns.Yield()
	failed, err := q.runner.run(ctx, jobs, turns, func(j *job) error {
		out, err := q.finish(j)
		if err != nil {
			return err
		}
		q.update(j.at, func() error { return q.complete(j, out) })
		turns.Spend(out.diffed)
		if j.then != nil && ctx.Err() == nil {
			turns.Yield()
			err := j.then(ctx)
			q.update(j.at, func() error {
				q.backlog.pop()
				return err
			})
		}
		return ctx.Err()
	})
	if err != nil {
		q.update(failed.at, func() error { return err })
	}
}

// complete takes a job's outcome, whether it came from the backlog or from history.
func (q *Query) complete(j *job, out outcome) error {
	defer q.changed.Broadcast()
	switch b := &q.backlog; {
	case j.then != nil: // it keeps its place until that has run
	case len(b.jobs) > 0 && b.jobs[0] == j:
		b.pop()
	case j.err != nil:
		return q.disrupt(j.at, j.err)
	default:
		q.applied, q.snapshots.ChangedAt = j.at, j.at
	}
	return q.publish(j, out)
}
