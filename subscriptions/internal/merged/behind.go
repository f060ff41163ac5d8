package merged

import (
	"context"
	"errors"
	"time"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/delta"
	"github.com/tidewire/tidewire/internal/protocol"
	"github.com/tidewire/tidewire/subscriptions/internal/delivery"
	"github.com/tidewire/tidewire/subscriptions/internal/operator"
	"github.com/tidewire/tidewire/subscriptions/internal/share"
	"github.com/tidewire/tidewire/subscriptions/internal/timeline"
)

// pageCost is the least that one page of a catch-up counts for.
const pageCost = 20 * time.Microsecond

// catchUp takes one page of the commits that a query has missed. Its listeners
// stay with it and share its messages, but hear that they are syncing, since their
// other subscriptions do not wait. Once it has had every commit, it is current again.
func (q *Query) catchUp(ctx context.Context, pager *timeline.Pager) {
	if q.lingers.Load() {
		q.update(0, func() error { return delta.TooFarBehind })
		return
	}
	after, page, err := q.nextPage(ctx, pager)
	q.update(after+1, func() error {
		if size := sizeOf(page); err == nil && size > tailBytes { // it may wait long for its turns
			err = q.chargeWaiting(size - tailBytes)
		}
		return q.forFeed(err)
	})
	if err != nil {
		return
	}
	turns := share.NewTurns(ctx, &q.payers, 0)
	turns.Spend(pageCost)
	jobs := q.runner.selectJobs(after, page, q.flushesEachCommit(), &turns.Meter)
	if n := len(jobs); n > 0 && jobs[n-1].err != nil {
		page.To = jobs[n-1].at
	}
	q.runJobs(ctx, jobs, turns)

	// While it is far behind, it costs the dispatcher nothing.
	near := pager.Position().Sub(page.To) <= time.Second
	indexedAt := q.registry.setIndexed(q, near)
	q.update(page.To, func() error {
		q.applied, q.backlog.skipped = max(q.applied, page.To), max(q.backlog.skipped, indexedAt)
		if near && q.backlog.skipped <= q.applied {
			q.mode, pager.Waited = current, 0
			q.routes.move()
			q.registry.Metrics.QueriesBehind.Dec()
			q.tell(0, func(m delivery.Mark) protocol.Line { return q.codec.Ready(m, true) })
		}
		q.changed.Broadcast()
		return nil
	})
}

// nextPage returns where the query stands, and the commits after that.
func (q *Query) nextPage(ctx context.Context, pager *timeline.Pager) (after fanout.Position, page fanout.Batch, err error) {
	var overdue *fanout.Commit
	var skipped fanout.Position
	q.update(0, func() error {
		b := &q.backlog
		if overdue, after, skipped = b.overdue, q.applied, b.skipped; overdue == nil {
			return nil
		}
		if b.slowed != nil {
			b.slowed.Slowed(share.Matching)
		}
		b.overdue, b.slowed = nil, nil
		for l := range q.out.audience.All() {
			q.offer(l, delivery.Syncing)
		}
		return nil
	})
	if overdue != nil {
		q.registry.setIndexed(q, false)
		return after, fanout.Batch{Commits: []*fanout.Commit{overdue}, To: overdue.At}, nil
	}
	if err = pager.Reach(ctx, skipped); err == nil {
		page, err = pager.Page(ctx, q.interest, after, 0)
	}
	return after, page, err
}

// forFeed returns what a failure to read history means for this query.
func (q *Query) forFeed(err error) error {
	if q.spec.IsFeed() && errors.Is(err, delta.HistoryLost) {
		return operator.ErrFeedHistoryLost
	}
	return err
}
