package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/tidewire/tidewire/loadtest/internal/history"
)

const (
	// mostUnchecked is how many messages a client holds before it waits for the true history.
	mostUnchecked = 20_000
	// meanStay is how long a client keeps a connection before it moves on.
	meanStay = 20 * time.Second
	syncID   = "sync"
)

// A client speaks the protocol itself, and passes all that it receives to the checker.
// Most roam between the gateways. A witness stays on one, and faults leave it alone.
type client struct {
	name     string
	room     int64 // in its JWT
	chatRoom int
	queries  []*history.Query
	homes    []*gateway // a witness has one
	basic    bool       // it asks for nothing that the released version lacks
	history  *history.Client
	rng      *rand.Rand

	// Orders from faults.
	away     atomic.Bool // do not connect
	settling atomic.Bool // do not move on, which would hide a subscription that is stuck
	stalled  atomic.Bool // do not read
	forget   atomic.Bool // drop the tokens before the next connection
	abandon  atomic.Bool // leave the connection open, and make another
	cutAt    atomic.Pointer[func(*history.Message) bool]
	hangUp   atomic.Pointer[context.CancelFunc]
	released atomic.Pointer[gateway] // a released one, to connect to half of the time
	cuts     atomic.Int64
	deflated atomic.Int64 // connections
	renewals atomic.Int64 // of the JWT
	syncings atomic.Int64
	chats    atomic.Int64

	mu     sync.Mutex
	seen   sightings
	member *member   // nil while it has no connection
	ghosts []*member // of the connections that it has abandoned
}

// sightings is what a client has seen of its connection since the round began.
type sightings struct {
	stale       bool
	disconnects int
	lastError   error
	delivered   time.Time
	silence     time.Duration // the longest between deliveries
}

func newClient(n int, seed uint64, gateways []*gateway, truth *history.Truth) *client {
	c := &client{name: fmt.Sprint("client ", n), room: 1 + int64(n%grantRooms), chatRoom: n / chatMembers, homes: gateways, rng: rand.New(rand.NewPCG(seed, uint64(1000+n)))}
	// The gateway starts to count before the client can know of it.
	c.history = history.NewClient(c.name, truth, replayTime-time.Second)
	c.queries = []*history.Query{everything}
	if n < len(gateways) {
		c.homes = gateways[n : n+1]
		c.queries = append(c.queries, grantedQueries[c.room][0])
		return c
	}
	c.history.Frugal, c.basic = n%3 == 0, n%6 == 1
	for _, q := range slices.Concat(commonQueries, grantedQueries[c.room]) {
		if c.rng.IntN(3) > 0 && (!c.basic || isBasic(q)) {
			c.queries = append(c.queries, q)
		}
	}
	if roamer := n - len(gateways); roamer < 3*len(heavyQueries) {
		c.queries = append(c.queries, heavyQueries[roamer%len(heavyQueries)])
	}
	return c
}

func (c *client) isOn(gateways []*gateway) bool { return slices.Contains(gateways, c.homes[0]) }

func (c *client) note(change func(*sightings)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.seen)
}

func (c *client) watchAfresh() {
	c.note(func(s *sightings) { *s = sightings{stale: s.stale, delivered: time.Now()} })
}

func (c *client) watched() sightings {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seen
}

func (c *client) disconnect() {
	if hangUp := c.hangUp.Load(); hangUp != nil {
		(*hangUp)()
	}
}

func (c *client) caughtUp(to history.Position) error {
	if c.watched().stale {
		return fmt.Errorf("%s is told that its gateway is stale", c.name)
	}
	return c.history.CaughtUp(to)
}

// A lostError ends one connection. Any other error ends the run.
type lostError struct{ error }

func (c *client) run(ctx context.Context) error {
	for ctx.Err() == nil {
		if !c.away.Load() {
			err := c.connect(ctx)
			if !errors.As(err, new(lostError)) {
				return err
			}
			c.history.Disconnect()
			c.note(func(s *sightings) { s.stale, s.disconnects, s.lastError = false, s.disconnects+1, err })
		}
		sleep(ctx, time.Duration(20+c.rng.IntN(200))*time.Millisecond)
	}
	return ctx.Err()
}

// connect serves one connection, until it is lost.
func (c *client) connect(run context.Context) error {
	ctx, hangUp := context.WithCancel(run)
	defer hangUp()
	c.hangUp.Store(&hangUp)
	if len(c.homes) > 1 {
		defer time.AfterFunc(time.Duration(c.rng.ExpFloat64()*float64(meanStay)), func() {
			if !c.settling.Load() {
				hangUp()
			}
		}).Stop()
	}
	conn, hasChannels, err := c.dial(ctx)
	if err != nil {
		return lostError{err}
	}
	// Reads take no context, which would cost more than a small message does.
	keepOpen := context.AfterFunc(ctx, func() { conn.CloseNow() })

	s := &session{client: c, conn: conn, due: map[*history.Query]time.Time{}}
	if err := s.signIn(ctx); err != nil {
		return err
	}
	abandoned := false
	if hasChannels {
		defer func() { c.part(abandoned) }()
		if err := s.join(ctx); err != nil {
			return err
		}
	}
	forget := c.forget.Swap(false)
	for _, q := range c.queries {
		if err := s.subscribe(ctx, q, !forget && c.rng.IntN(20) > 0); err != nil {
			return err
		}
	}
	for !c.abandon.Swap(false) {
		if err := s.step(ctx); err != nil {
			return err
		}
	}
	if abandoned = keepOpen(); abandoned {
		context.AfterFunc(run, func() { conn.CloseNow() })
	}
	return lostError{errors.New("abandoned")}
}

func (c *client) dial(ctx context.Context) (conn *websocket.Conn, hasChannels bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	g, old := pick(c.rng, c.homes), c.released.Load()
	if old != nil && c.rng.IntN(2) == 0 {
		g = old
	}
	url, options := "ws://"+g.addr+"/v1/ws", &websocket.DialOptions{}
	if c.history.Frugal {
		url, options.CompressionMode = url+"?compress=1", websocket.CompressionNoContextTakeover
	}
	conn, response, err := websocket.Dial(ctx, url, options) //nolint:bodyclose // The library closes it.
	if err != nil {
		return nil, false, err
	}
	if conn.SetReadLimit(-1); response.Header.Get("Sec-WebSocket-Extensions") != "" {
		c.deflated.Add(1)
	}
	return conn, g != old, nil
}
