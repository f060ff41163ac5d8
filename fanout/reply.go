package fanout

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidewire/tidewire/internal/grace"
)

// reply is a copy of one of MongoDB's replies on a change stream.
type reply struct {
	events []bson.Raw // each in memory of its own, so that keeping one keeps no other
	mark   Position   // of its resume token
	cursor int64      // the stream's id afterwards
	err    error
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
	if r.err == nil && len(r.events) == replyEvents && r.cursor != 0 {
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
	r := new(reply)
	err := grace.Within(ctx, rs.patience, func(ctx context.Context) error {
		for rs.stream.TryNext(ctx) {
			r.events = append(r.events, bytes.Clone(rs.stream.Current))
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
