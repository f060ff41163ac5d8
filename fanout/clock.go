package fanout

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const clockTimeout = 10 * time.Second

// clock reads MongoDB's majority commit point. Callers share readings, but never
// one that began before they asked.
type clock struct {
	db      *mongo.Database
	sharded atomic.Bool
	kick    chan struct{}

	mu   sync.Mutex
	next *reading // has callers, and has not begun
}

type reading struct {
	done chan struct{}
	at   Position
	err  error
}

func newClock(db *mongo.Database) *clock {
	return &clock{db: db, kick: make(chan struct{}, 1)}
}

func (c *clock) now(ctx context.Context) (Position, error) {
	c.mu.Lock()
	if c.next == nil {
		c.next = &reading{done: make(chan struct{})}
		c.kick <- struct{}{} // has room: run took the last kick before it took the last reading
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
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.kick:
		}
		c.mu.Lock()
		r := c.next
		c.next = nil
		c.mu.Unlock()
		r.at, r.err = c.read(ctx)
		close(r.done)
	}
}

// read asks which time a snapshot read would use. That needs no privilege beyond
// find, and the collection need not exist. Through mongos the answer would cover
// one shard alone, so there it takes the latest time that mongos has seen.
func (c *clock) read(ctx context.Context) (Position, error) {
	ctx, cancel := context.WithTimeout(ctx, clockTimeout)
	defer cancel()
	reply, err := c.db.RunCommand(ctx, bson.D{
		{Key: "aggregate", Value: "tidewire.clock"},
		{Key: "pipeline", Value: bson.A{bson.M{"$limit": 1}}},
		{Key: "cursor", Value: bson.M{}},
		{Key: "readConcern", Value: bson.M{"level": "snapshot"}},
	}).Raw()
	if err != nil {
		return 0, fmt.Errorf("read MongoDB's clock: %w", err)
	}
	if c.sharded.Load() {
		return timestampAt(reply, "$clusterTime", "clusterTime")
	}
	return timestampAt(reply, "cursor", "atClusterTime")
}

func timestampAt(doc bson.Raw, path ...string) (Position, error) {
	seconds, increment, ok := doc.Lookup(path...).TimestampOK()
	if !ok {
		return 0, fmt.Errorf("MongoDB's reply has no timestamp at %q", path)
	}
	return positionOf(seconds, increment), nil
}
