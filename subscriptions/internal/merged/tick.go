package merged

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/tidewire/tidewire/subscriptions/internal/share"
)

const (
	// maxProgressTime keeps the protocol's promise of 30 s, with a tick to spare.
	maxProgressTime = 25 * time.Second
	// progressTicks is how many ticks of one query make a progress interval.
	progressTicks = 8
	// A round of ticks is spread over its interval, in up to wheelSlots steps of at least
	// stepQueries. Changes would otherwise wait behind the progress of every idle query.
	wheelSlots  = 256
	stepQueries = 256
)

// wheel holds the queries in the order of their ticks. Those that one user started
// are in one slot, so that their progress messages share a write.
type wheel [wheelSlots][]*Query

// spoke is a query's place in the wheel.
type spoke struct{ slot, index int32 }

var wheelSeed = maphash.MakeSeed()

func (w *wheel) add(q *Query, member *share.Account) {
	slot := maphash.Comparable(wheelSeed, member) % wheelSlots
	q.spoke, w[slot] = spoke{int32(slot), int32(len(w[slot]))}, append(w[slot], q)
}

func (w *wheel) remove(q *Query) {
	slot, last := w[q.spoke.slot], len(w[q.spoke.slot])-1
	slot[q.spoke.index], slot[last].spoke = slot[last], q.spoke
	if slot[last], w[q.spoke.slot] = nil, slot[:last]; last == 0 {
		w[q.spoke.slot] = nil
	}
}

// Tick gives each query a turn for its housekeeping, again and again until Life ends.
func (r *Registry) Tick() {
	for {
		interval := max(min(r.Limits().ProgressTime, maxProgressTime)/progressTicks, time.Millisecond)
		began, steps := time.Now(), min(1+int(r.count.Load())/stepQueries, wheelSlots)
		for step := range steps {
			select {
			case <-r.Life.Done():
				return
			case <-time.After(time.Until(began.Add(interval * time.Duration(step+1) / time.Duration(steps)))):
			}
			for _, q := range r.inSlots(wheelSlots*step/steps, wheelSlots*(step+1)/steps) {
				q.tick()
			}
		}
		r.expire()
	}
}

func (r *Registry) inSlots(from, to int) []*Query {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.wheel[from:to]...)
}

func (q *Query) tick() {
	q.change(func() {
		q.rows = nil
		q.snapshots.Tidy()
		q.payers.Rest()
		q.out.audience.Rest()
		if q.out.log.Floor != 0 { // asking the spec would cost each idle query a cache miss
			q.out.log.Expire(q.head(), q.registry.Limits().HistoryTime)
			q.out.log.Trim(q.logBytes()) // its share shrinks as queries are added
		}
		q.tellProgress()
	})
}

// tellProgress keeps the tokens of an idle query young.
func (q *Query) tellProgress() {
	o := &q.out
	if o.idleTicks++; o.idleTicks < progressTicks {
		return
	}
	if at := q.flushed().At; at > o.told {
		q.tell(max(o.told, 1), q.codec.Progress)
		o.told, o.idleTicks = at, 0
	}
}
