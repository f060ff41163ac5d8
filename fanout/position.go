package fanout

import (
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Position is a point in the database's history: the end of one cluster time.
// Later positions are greater.
type Position uint64

// Before returns the last position that precedes every commit made at or after
// t. MongoDB's clock counts whole seconds, so t is rounded down.
func Before(t time.Time) Position {
	return positionOf(uint32(min(max(t.Unix(), 1), 1<<32-1)), 0)
}

func positionOf(seconds, increment uint32) Position {
	return Position(seconds)<<32 | Position(increment)
}

// Timestamp returns p as MongoDB writes it.
func (p Position) Timestamp() bson.Timestamp {
	return bson.Timestamp{T: uint32(p >> 32), I: uint32(p)}
}

// Sub returns the time from q to p, in whole seconds.
func (p Position) Sub(q Position) time.Duration {
	return time.Duration(int64(p>>32)-int64(q>>32)) * time.Second
}

func (p Position) String() string { return fmt.Sprintf("%d.%d", p>>32, uint32(p)) }
