package outbox

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func (c *consumer) readUntil(done <-chan struct{}) {
	for {
		select {
		case <-c.wakes:
			c.runDry()
		case <-done:
			return
		}
	}
}

// A twin queue that is offered each message directly is the judge. The fan's queues
// are read by goroutines of their own meanwhile.
func TestAFanDeliversWhatOffersWould(t *testing.T) {
	type receiver struct {
		fanned, twin *consumer
		seat         Seat
		away         bool
	}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var fan Fan
		var readers sync.WaitGroup
		done := make(chan struct{})
		receivers := make([]receiver, 4)
		for i := range receivers {
			r := &receivers[i]
			r.fanned, r.twin = newConsumer(t, 1<<30), newConsumer(t, 1<<30)
			if i > 0 { // the first reads only at the end, so its runs fill up
				readers.Go(func() { r.fanned.readUntil(done) })
			}
		}
		for n := range 2000 {
			m := message(strconv.Itoa(n) + strings.Repeat("x", random.IntN(100)/99*runBytes/3))
			r := &receivers[random.IntN(len(receivers))]
			switch random.IntN(200) {
			case 0:
				r.fanned.Leave(&r.seat)
				r.away = !r.away
			case 1:
				r.fanned.Offer(idA, m)
				r.twin.Offer(idA, m)
			case 2:
				fan.Rest()
			default:
				fan.Post(m)
				for i := range receivers {
					if r := &receivers[i]; !r.away {
						fan.Offer(r.fanned.Queue, idA, &r.seat)
						r.twin.Offer(idA, m)
					}
				}
			}
		}
		close(done)
		readers.Wait()
		for i := range receivers {
			r := &receivers[i]
			if len(r.fanned.wakes) > 0 { // what was not announced must not be needed
				r.fanned.runDry()
			}
			r.twin.runDry()
			if !slices.Equal(r.fanned.lines, r.twin.lines) {
				t.Fatalf("seed %d, receiver %d: got %d lines that differ from the %d offered", seed, i, len(r.fanned.lines), len(r.twin.lines))
			}
		}
	}
}

func TestAFanOverfillsAQueueByOneRunAtMost(t *testing.T) {
	const limit = 1000
	var fan Fan
	var seat Seat
	c := newConsumer(t, limit)
	m := message(strings.Repeat("x", 100))
	taken := 0
	for fan.Post(m); fan.Offer(c.Queue, idA, &seat); fan.Post(m) {
		if taken++; taken > limit/100+runLines {
			t.Fatalf("the queue took %d messages", taken)
		}
	}
	if c.runDry(); len(c.lines) != taken {
		t.Errorf("got %d lines, want the %d that were taken and not the one that was refused", len(c.lines), taken)
	}
}

func TestAClosedQueueGetsNothingMoreFromAFan(t *testing.T) {
	var fan Fan
	var seat Seat
	c := newConsumer(t, 1000)
	for i := range 4 {
		if i == 2 {
			c.Close(nil)
		}
		fan.Post(message(strconv.Itoa(i)))
		fan.Offer(c.Queue, idA, &seat)
	}
	if c.runDry(); len(c.lines) != 2 {
		t.Errorf("got %q, want the first two", c.lines)
	}
}
