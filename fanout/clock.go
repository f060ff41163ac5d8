package fanout

import (
	"context"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/wake"
)

const clockTimeout = 10 * time.Second

// clock reads MongoDB's majority commit point. Callers share readings, but never
// one that began before they asked.
type clock struct {
	db    database
	asked wake.Signal
	// onReading, if set, has each reading before its callers do.
	onReading func(at Position, began time.Time)

	mu   sync.Mutex
	next *reading // has callers, and has not begun
}

type reading struct {
	done chan struct{}
	at   Position
	err  error
}

func (c *clock) now(ctx context.Context) (Position, error) {
	c.mu.Lock()
	if c.next == nil {
		c.next = &reading{done: make(chan struct{})}
		c.asked.Broadcast()
	}
	r := c.next
	c.mu.Unlock()

	select {
	case <-r.done:
		return r.at, r.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (c *clock) run(ctx context.Context) {
	var r *reading
	take := func() <-chan struct{} {
		c.mu.Lock()
		defer c.mu.Unlock()
		if r, c.next = c.next, nil; r == nil {
			return c.asked.Next()
		}
		return nil
	}
	for wake.Until(ctx, take) == nil {
		limited, cancel := context.WithTimeout(ctx, clockTimeout)
		began := time.Now()
		if r.at, r.err = c.db.commitPoint(limited); r.err == nil && c.onReading != nil {
			c.onReading(r.at, began)
		}
		cancel()
		close(r.done)
	}
}
