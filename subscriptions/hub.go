// Package subscriptions owns live queries and event feeds: it merges equal ones,
// turns commits into messages, and resumes clients from their tokens.
//
// This package runs each subscription's life, and wires the parts under internal/
// together. docs/architecture.md says what each of those owns.
//
// The package is part of the tidewire server. Programs use package client.
package subscriptions

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/delta"
	"github.com/tidewire/tidewire/internal/limits"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/mongoerr"
	"github.com/tidewire/tidewire/internal/refusals"
	"github.com/tidewire/tidewire/internal/route"
	"github.com/tidewire/tidewire/subscriptions/internal/access"
	"github.com/tidewire/tidewire/subscriptions/internal/delivery"
	"github.com/tidewire/tidewire/subscriptions/internal/merged"
	"github.com/tidewire/tidewire/subscriptions/internal/share"
	"github.com/tidewire/tidewire/subscriptions/internal/store"
	"github.com/tidewire/tidewire/subscriptions/internal/timeline"
)

// Options configures a Hub.
type Options struct {
	Feed *fanout.Source
	DB   *mongo.Database
	// Secrets sign tokens. The first signs, and each of them verifies.
	Secrets []string
	// MendImages is called when a collection may have lost its images. It must not block.
	MendImages func(collection string)
	// PrepareImages is called for a collection outside DB before a subscription reads it. It may be nil.
	PrepareImages func(ctx context.Context, collection string)
	Limits        limits.Limits
	Metrics       *metrics.Metrics
	Log           *slog.Logger
	Refusals      *refusals.Log // may be nil
}

// Hub serves all subscriptions of an instance. It is safe for concurrent use.
type Hub struct {
	timeline *timeline.Timeline
	store    *store.Store
	ledger   *share.Ledger
	guards   *access.Guards
	queries  *merged.Registry

	checkImages   func(string)
	prepareImages func(context.Context, string)
	metrics       *metrics.Metrics
	log           *slog.Logger
	refusals      *refusals.Log
	failureLog    rate.Sometimes

	// All goroutines that the hub starts end with life.
	life     context.Context
	stop     context.CancelFunc
	stopping sync.RWMutex // keeps workers from growing once Run waits for it
	workers  sync.WaitGroup
}

// New returns a hub that has not started.
func New(o Options) *Hub {
	var h *Hub
	timeLimit := func() time.Duration { return h.store.TimeLimit() }
	h = newHub(o, fanoutSource{o.Feed}, store.Mongo{DB: o.DB, Collations: new(store.Collations), TimeLimit: timeLimit}, o.DB.Name())
	return h
}

type fanoutSource struct{ *fanout.Source }

func (s fanoutSource) Follow(keys []route.Key) timeline.Interest { return s.Source.Follow(keys) }

func newHub(o Options, source timeline.Source, db store.DB, database string) *Hub {
	for _, reason := range delta.Resets { // an alert on a series' growth needs its zero
		o.Metrics.Resets.WithLabelValues(string(reason))
	}
	h := &Hub{
		timeline:      &timeline.Timeline{Source: source},
		store:         store.New(db, source.Stale, o.Limits.Engine, o.Metrics, o.Log),
		ledger:        share.NewLedger(o.Limits.Engine, o.Metrics),
		checkImages:   o.MendImages,
		prepareImages: o.PrepareImages,
		metrics:       o.Metrics,
		log:           o.Log,
		refusals:      o.Refusals,
		failureLog:    rate.Sometimes{Interval: time.Second},
	}
	h.life, h.stop = context.WithCancel(context.Background())
	h.guards = access.New(h.timeline)
	h.queries = merged.NewRegistry(merged.Services{
		Life: h.life, Spawn: h.spawn, Timeline: h.timeline, Store: h.store, Memory: h.ledger.Memory, Departed: h.ledger.Open("", "clients that have left"),
		Signer: delivery.NewSigner(o.Secrets, database), Metrics: o.Metrics,
	})
	h.queries.SetLimits(o.Limits)
	return h
}

// SetLimits replaces Options.Limits. A merged query keeps the caps on its own size that it started with.
func (h *Hub) SetLimits(l limits.Limits) {
	h.queries.SetLimits(l)
	h.ledger.SetLimits(l.Engine)
	h.store.SetLimits(l.Engine)
}

// Run dispatches commits until ctx ends, and then waits for all that the hub has started.
func (h *Hub) Run(ctx context.Context) {
	defer func() {
		h.stopping.Lock()
		h.stop()
		h.stopping.Unlock()
		h.workers.Wait()
	}()
	h.spawn(h.queries.Tick)
	for {
		select {
		case <-ctx.Done():
			return
		case batch := <-h.timeline.Batches():
			for _, commit := range batch.Commits {
				h.dispatch(commit)
			}
			h.queries.Advance(batch.To)
			h.timeline.EndBatch(batch.To)
		}
	}
}

func (h *Hub) dispatch(commit *fanout.Commit) {
	for _, c := range commit.Changes {
		if collection, ok := mayLackImages(c); ok {
			h.checkImages(collection)
		}
	}
	// A tick within lost history would move places and tokens past commits that nobody has seen.
	if !slices.ContainsFunc(commit.Changes, func(c *fanout.Change) bool { return c.Kind == fanout.Lost }) {
		h.queries.Advance(commit.At)
	}
	// Guards go first: nothing committed with a revocation is sent under its grant.
	h.guards.Apply(commit)
	h.queries.Dispatch(commit)
	h.timeline.Pass(commit.At)
}

// mayLackImages returns the collection that c shows to be new, or to have images off.
func mayLackImages(c *fanout.Change) (collection string, ok bool) {
	switch c.Kind {
	case fanout.Unimaged:
		return c.Collection, true
	case fanout.Replaced:
		return c.RenamedTo, c.RenamedTo != ""
	case fanout.Altered:
		operation, _ := c.Event.Lookup("operationType").StringValueOK()
		return c.Collection, operation == "create"
	default:
		return "", false
	}
}

// spawn runs work in a goroutine that Run waits for.
func (h *Hub) spawn(work func()) {
	h.stopping.RLock()
	defer h.stopping.RUnlock()
	if h.life.Err() == nil {
		h.workers.Go(work)
	}
}

// logFailure notes why a subscription ended as unavailable, at most once a second.
// The caller holds a lock, which must not wait for the log's reader.
func (h *Hub) logFailure(err error) {
	h.failureLog.Do(func() {
		h.spawn(func() {
			h.log.Warn("a subscription failed, and its client was told to retry", "error", mongoerr.Redact(err))
		})
	})
}

// QueryStats describes a merged query without its values.
type QueryStats struct {
	Collection  string
	Shape       string
	Subscribers int
	Deliveries  uint64
}

// Busiest returns the n merged queries that have made the most deliveries.
func (h *Hub) Busiest(n int) (stats []QueryStats) {
	for _, q := range h.queries.Busiest(n) {
		stats = append(stats, QueryStats(q))
	}
	return stats
}

// Slowdowns returns the users who have been held to their shares lately, and why.
func (h *Hub) Slowdowns() []share.Slowdown { return h.ledger.Slowdowns() }
