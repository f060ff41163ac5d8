// Package fanout owns the ordered sequence of commits that reaches an instance.
//
// One instance holds a lease, reads the database's change stream and publishes to
// each of the others, through Redis, the commits that hit its keys. MongoDB's
// oplog is the only durable state: whatever an instance misses, it reads there.
//
// The package is part of the tidewire server. Programs use package client.
package fanout

import (
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/internal/limits"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/outage"
)

// Options configures a Source.
type Options struct {
	// DB should have a connection pool of its own, so that a burst of snapshots
	// cannot starve the stream.
	DB *mongo.Database
	// Redis is nil for an instance that runs alone.
	Redis redis.UniversalClient
	// Deployment tells this deployment's instances from others on the same Redis.
	Deployment string
	// Name tells operators which instance this is, as its host and port do.
	Name    string
	Limits  limits.Engine
	Metrics *metrics.Metrics
	Log     *slog.Logger
}

// Source delivers, in commit order and without gaps, every commit that hits a
// followed key. Its methods are safe for concurrent use.
type Source struct {
	id, name    string
	log         *slog.Logger
	metrics     *metrics.Metrics
	updateBytes int // the constant, but for tests

	db       database
	reader   *reader
	clock    *clock
	history  *history
	catchUp  *catchUp
	detector *detector
	views    views
	bus      *bus // nil without Redis
	health   health
	pace     pace
	batches  chan Batch
	started  chan struct{}

	databases     atomic.Pointer[databases]
	delivered     atomic.Uint64 // a Position
	resigned      atomic.Bool
	streamFailing atomic.Bool
}

// Feed is the earlier name of Source.
//
// Deprecated: use Source.
type Feed = Source

// New returns a source that has not started.
func New(o Options) *Source {
	var b broker
	if o.Redis != nil {
		b = newRedisBroker(o.Redis, o.Deployment)
	}
	return newSource(strings.ToLower(rand.Text()[:12]), &mongoDatabase{db: o.DB}, b, o)
}

// newSource is New with db and b in place of o.DB and o.Redis.
func newSource(id string, db database, b broker, o Options) *Source {
	clock := &clock{db: db}
	reader := &reader{db: db, clock: clock, log: o.Log, warn: rate.Sometimes{Interval: time.Minute}}
	s := &Source{
		id:          id,
		name:        o.Name,
		log:         o.Log,
		metrics:     o.Metrics,
		updateBytes: updateBytes,
		db:          db,
		reader:      reader,
		clock:       clock,
		history:     newHistory(o.Limits.HistoryBytes, o.Limits.HistoryTime),
		catchUp:     newCatchUp(reader, o.Limits.CatchUpCursors, o.Metrics),
		health:      health{status: Status{Instance: id, Name: o.Name}},
		batches:     make(chan Batch, 1),
		started:     make(chan struct{}),
	}
	s.SetDatabases(nil)
	s.SetLimits(o.Limits)
	s.views.init()
	s.detector = newDetector(db, clock, s.history, o.Log)
	for _, cause := range []string{gapMissed, gapSilence} { // an alert on a series' growth needs its zero
		o.Metrics.Gaps.WithLabelValues(cause)
	}
	if b != nil {
		s.bus = newBus(b, id, o.Log, o.Metrics)
	}
	return s
}

// SetLimits replaces Options.Limits, but for CatchUpCursors.
func (s *Source) SetLimits(l limits.Engine) {
	s.reader.commitBytes.Store(int64(l.CommitBytes))
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	s.history.maxBytes, s.history.maxAge = l.HistoryBytes, l.HistoryTime
}

// Run drives the source until ctx ends. It waits out any failure of MongoDB or Redis.
func (s *Source) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { s.clock.run(ctx) })

	for trouble := outage.New(s.log, "MongoDB"); ; {
		err := s.start(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			trouble.End()
			break
		}
		trouble.Pause(ctx, err)
	}

	for range s.catchUp.cursors {
		wg.Go(func() { s.catchUp.run(ctx) })
	}
	wg.Go(func() { s.probe(ctx) })
	wg.Go(func() { every(ctx, probeInterval/2, s.judgeHealth) })
	wg.Go(func() { every(ctx, oplogInterval, s.measureOplog) })
	wg.Go(func() { s.detector.run(ctx) })
	holders := make(chan string)
	if s.bus != nil {
		wg.Go(func() { s.bus.listen(ctx) })
		wg.Go(func() { s.bus.publish(ctx) })
		wg.Go(func() { s.campaign(ctx, holders) })
	}
	p := &pump{Source: s}
	p.run(ctx, holders)
}

// start learns the topology, and delivers the first batch: an empty one, at the present.
func (s *Source) start(ctx context.Context) error {
	if err := s.db.connect(ctx); err != nil {
		return err
	}
	if err := s.detector.start(ctx); err != nil {
		return err
	}
	now, err := s.Now(ctx)
	if err != nil {
		return err
	}
	s.health.confirmed = time.Now()
	s.history.skipTo(now)
	s.batches <- Batch{To: now}
	close(s.started)
	return nil
}

// Started is closed once the source has a position.
func (s *Source) Started() <-chan struct{} { return s.started }

// Batches returns the source's output, for one consumer.
func (s *Source) Batches() <-chan Batch { return s.batches }

// Delivered tells the source that the consumer has dealt with all up to a position.
// Staleness is judged by it.
func (s *Source) Delivered(to Position) { s.delivered.Store(uint64(to)) }

// Now returns a position that includes every write that was majority-committed
// before the call, and every batch delivered before it. The source then hurries there.
func (s *Source) Now(ctx context.Context) (Position, error) {
	now, err := s.clock.now(ctx)
	if now > s.history.position() {
		s.pace.hurry()
	}
	return max(now, s.history.position()), err // one mongos can trail another
}

// Sharded reports whether the database is behind mongos, where the source trails Now
// by seconds. It may be called once the source has started.
func (s *Source) Sharded() bool { return s.db.sharded() }
