package subscriptions

import (
	"context"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/outbox"
	"github.com/tidewire/tidewire/internal/protocol"
)

// backlogBytes bounds the changes that wait in one query's backlog.
const backlogBytes = 32 << 20

// backlog is a query's work that has to wait for MongoDB, such as a window's
// refill, and all that came after it. Each job's message is already in the
// members' queues as a pending one. So their connections keep commit order, and
// no other connection waits. It is guarded by Hub.mu.
type backlog struct {
	jobs     []*job // the first is running
	bytes    int
	finished int
}

type job struct {
	from    fanout.Position                 // the first commit that it holds back
	size    int                             // of what it keeps in memory
	message *outbox.Message                 // pending, or nil
	work    func(context.Context) error     // may be nil; runs without the lock
	finish  func() ([]protocol.Line, error) // may be nil; runs under the lock
}

func (b *backlog) idle() bool { return len(b.jobs) == 0 }
func (b *backlog) full() bool { return b.bytes > backlogBytes }

// before returns at, or the last position before it that no job holds back.
func (b *backlog) before(at fanout.Position) fanout.Position {
	if b.idle() {
		return at
	}
	return min(at, b.jobs[0].from-1)
}

// abandon lets the queues flow again. The members must then be reset or ended.
func (b *backlog) abandon() {
	for _, j := range b.jobs {
		j.resolve(nil)
	}
	b.jobs, b.bytes = nil, 0
}

func (j *job) resolve(lines []protocol.Line) {
	if j.message != nil {
		j.message.Resolve(lines...)
	}
}

func (q *merged) enqueue(j *job) {
	const overhead = 256
	j.size += overhead
	b := &q.backlog
	b.bytes += j.size
	if b.jobs = append(b.jobs, j); len(b.jobs) == 1 {
		q.hub.spawn(func() { q.work(j) })
	}
}

// later returns a message whose line is made once the backlog has passed at.
func (q *merged) later(at fanout.Position, line func() protocol.Line) *outbox.Message {
	if q.backlog.idle() {
		return outbox.NewMessage(line())
	}
	const size = 96 // a line with a token
	j := &job{from: at + 1, message: outbox.NewPending(size), finish: func() ([]protocol.Line, error) {
		return []protocol.Line{line()}, nil
	}}
	q.enqueue(j)
	return j.message
}

// work runs jobs, starting with j, until there are none.
func (q *merged) work(j *job) {
	for j != nil {
		var err error
		if j.work != nil {
			err = j.work(q.life)
		}
		closed := q.hub.locked(q.life, func() error {
			j = q.finish(j, err)
			return nil
		})
		if closed != nil {
			return
		}
	}
}

// finish resolves the running job, and returns the next.
func (q *merged) finish(j *job, err error) *job {
	var lines []protocol.Line
	if err == nil && j.finish != nil {
		lines, err = j.finish()
	}
	if err != nil {
		q.abort(j.from, err)
		return nil
	}
	j.resolve(lines)
	b := &q.backlog
	b.jobs[0], b.jobs = nil, b.jobs[1:]
	b.bytes -= j.size
	b.finished++
	q.changed.broadcast()
	if b.idle() {
		b.jobs = nil
		return nil
	}
	return b.jobs[0]
}
