package fanout

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidewire/tidewire/internal/grace"
)

// reply is a copy of one of MongoDB's replies on a change stream.
type reply struct {
	events []byte // one document after another
	count  int
	mark   Position // of its resume token
	cursor int64    // the stream's id afterwards
	err    error
}

var replyPool = sync.Pool{New: func() any { return new(reply) }}

// feed passes r's events to a, and recycles r.
func (r *reply) feed(a *assembler) error {
	defer replyPool.Put(r)
	for rest := r.events; len(rest) > 0; {
		event, after, ok := bsoncore.ReadDocument(rest)
		if !ok {
			return errMalformed
		}
		if err := a.add([]byte(event)); err != nil {
			return err
		}
		rest = after
	}
	return nil
}

// replies reads a stream one reply at a time. After a full one there is a backlog,
// so MongoDB is asked for the next while the caller works.
type replies struct {
	stream   *mongo.ChangeStream
	patience time.Duration
	ahead    chan *reply // nil unless a read is under way
}

func (rs *replies) next(ctx context.Context) *reply {
	r := rs.await()
	if r == nil {
		r = rs.read(ctx)
	}
	if r.err == nil && r.count == replyEvents && r.cursor != 0 {
		ahead := make(chan *reply, 1)
		rs.ahead = ahead
		go func() { ahead <- rs.read(ctx) }()
	}
	return r
}

// await ends the read that is under way, if there is one.
func (rs *replies) await() (r *reply) {
	if rs.ahead != nil {
		r, rs.ahead = <-rs.ahead, nil
	}
	return r
}

func (rs *replies) read(ctx context.Context) *reply {
	r, _ := replyPool.Get().(*reply)
	*r = reply{events: r.events[:0]}
	err := grace.Within(ctx, rs.patience, func(ctx context.Context) error {
		for rs.stream.TryNext(ctx) {
			r.events, r.count = append(r.events, rs.stream.Current...), r.count+1
			if rs.stream.RemainingBatchLength() == 0 {
				break
			}
		}
		return rs.stream.Err()
	})
	if err != nil {
		r.err = fmt.Errorf("read change stream: %w", err)
		return r
	}
	r.cursor = rs.stream.ID()
	r.mark, r.err = tokenPosition(rs.stream.ResumeToken())
	return r
}
