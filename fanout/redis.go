package fanout

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tidewire/tidewire/internal/metrics"
)

const (
	redisTimeout = 2 * time.Second
	// The queue towards Redis. What does not fit is dropped, and becomes a gap.
	publishMessages = 4096
	publishBytes    = 32 << 20
	// everyone is the address of all instances.
	everyone = "all"
)

// bus carries messages between instances, on a best-effort basis.
type bus struct {
	client  redis.UniversalClient
	prefix  string
	self    string
	log     *slog.Logger
	metrics *metrics.Metrics

	inbox  chan message
	outbox chan envelope
	queued atomic.Int64 // bytes in outbox
}

type envelope struct {
	channel string
	payload []byte
}

func newBus(o Options, self string) *bus {
	return &bus{
		client:  o.Redis,
		prefix:  "tidewire:" + wireVersion + ":" + o.Deployment + ":",
		self:    self,
		log:     o.Log,
		metrics: o.Metrics,
		inbox:   make(chan message, 4),
		outbox:  make(chan envelope, publishMessages),
	}
}

// send queues m for an instance, or for everyone. It does not block.
func (b *bus) send(to string, m message) {
	m.Sender = b.self
	payload, err := m.encode()
	if err != nil {
		b.log.Error("cannot encode a message for Redis", "error", err)
		return
	}
	if b.queued.Add(int64(len(payload))) <= publishBytes {
		select {
		case b.outbox <- envelope{b.prefix + to, payload}:
			return
		default:
		}
	}
	b.queued.Add(-int64(len(payload)))
	b.metrics.Overflows.WithLabelValues("publish").Inc()
}

// publish sends all that is queued in one round trip, again and again.
func (b *bus) publish(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-b.outbox:
			b.publishFrom(ctx, first)
		}
	}
}

func (b *bus) publishFrom(ctx context.Context, first envelope) {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	pipeline := b.client.Pipeline()
	pipeline.Publish(ctx, first.channel, first.payload)
	size := len(first.payload)
	for range len(b.outbox) {
		e := <-b.outbox
		pipeline.Publish(ctx, e.channel, e.payload)
		size += len(e.payload)
	}
	// A failure needs no handling here: receivers see a gap, and listen logs the outage.
	if _, err := pipeline.Exec(ctx); err == nil {
		b.metrics.PublishedBytes.Add(float64(size))
	}
	b.queued.Add(-int64(size))
}

// listen fills the inbox, and subscribes afresh after any failure.
func (b *bus) listen(ctx context.Context) {
	trouble := newOutage(b.log, "Redis")
	for ctx.Err() == nil {
		trouble.pause(ctx, b.receive(ctx, trouble))
	}
}

// receive reads one subscription. It hears this instance's own hellos, so silence
// means a broken path, even to a server that would answer a ping.
func (b *bus) receive(ctx context.Context, trouble *outage) error {
	dial, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	subscription := b.client.Subscribe(dial, b.prefix+everyone, b.prefix+b.self)
	defer func() { _ = subscription.Close() }()
	defer context.AfterFunc(ctx, func() { _ = subscription.Close() })()

	for {
		received, err := subscription.ReceiveTimeout(ctx, redisTimeout)
		if err != nil {
			return fmt.Errorf("receive: %w", err)
		}
		published, ok := received.(*redis.Message)
		if !ok {
			continue
		}
		m, err := decodeMessage(published.Payload)
		if err != nil {
			return fmt.Errorf("decode a message on %s: %w", published.Channel, err)
		}
		trouble.end()
		select {
		case b.inbox <- m:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
