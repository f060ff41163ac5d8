package fanout

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidewire/tidewire/internal/namespace"
	"github.com/tidewire/tidewire/internal/pubsub"
	"github.com/tidewire/tidewire/internal/wake"
)

// This file has MongoDB and Redis in memory, for use in a synctest bubble.

// dice is a seeded source of choices that goroutines can share.
type dice struct {
	mu  sync.Mutex
	rng *rand.Rand
}

func (d *dice) intN(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rng.IntN(n)
}

func (d *dice) percent(chance int) bool { return d.intN(100) < chance }

func (d *dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.intN(int(limit) + 1)) }

func hold(ctx context.Context, d time.Duration) error {
	if d > 0 {
		sleep(ctx, d)
	}
	return ctx.Err()
}

// write is one change event, with what the checks need to know about it.
type write struct {
	at         Position
	wall       time.Time
	opensTerm  bool
	collection string
	rooms      []int // before and after; nil if it concerns the whole collection
	event      bson.Raw
	unsendable bool
	scanTime   time.Duration // that a cursor takes to pass it
}

// memoryOplog is the true history.
type memoryOplog struct {
	opened atomic.Int32 // cursors, ever

	dice  *dice
	grown wake.Signal

	mu       sync.Mutex
	writes   []write // all that were ever made
	first    int     // the oldest that has not rolled off
	cursors  map[string]int
	restarts int // each ends every cursor
}

func (o *memoryOplog) all() []write {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.writes
}

func (o *memoryOplog) last() Position {
	writes := o.all()
	return writes[len(writes)-1].at
}

func (o *memoryOplog) oldest() Position {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.writes[o.first].at
}

// from returns the index of the first write at or after a position.
func from(writes []write, at Position) int {
	i, _ := slices.BinarySearchFunc(writes, at, func(w write, p Position) int { return cmp.Compare(w.at, p) })
	return i
}

// rollOver drops the commits before a position.
func (o *memoryOplog) rollOver(to Position) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.first = max(o.first, from(o.writes, to))
}

// open returns how many cursors have a comment.
func (o *memoryOplog) open(comment string) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.cursors[comment]
}

// link is one instance's path to a server.
type link struct {
	mu           sync.Mutex
	frozen, down time.Time // until when calls hang, and until when they fail
}

var errLinkDown = errors.New("connection refused")

func (l *link) freeze(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frozen = time.Now().Add(d)
}

func (l *link) cut(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = time.Now().Add(d)
}

func (l *link) cross(ctx context.Context) error {
	l.mu.Lock()
	frozen, down := l.frozen, l.down
	l.mu.Unlock()
	if time.Now().Before(down) {
		return errLinkDown
	}
	return hold(ctx, time.Until(frozen))
}

// memoryDatabase is one instance's view of a memoryOplog.
type memoryDatabase struct {
	link
	oplog     *memoryOplog
	homeOnly  atomic.Bool  // the user may read no other database
	noOplog   bool         // the user may not read it
	auditless atomic.Bool  // lastEntry fails
	lookups   atomic.Int64 // of landmarks and positions
	listings  atomic.Int64
	rests     atomic.Int64
}

func (m *memoryDatabase) connect(ctx context.Context) error { return m.cross(ctx) }

func (*memoryDatabase) name() string { return "app" }

func (m *memoryDatabase) others(ctx context.Context) ([]string, error) {
	return []string{"logs", "t1", "t2", "t3"}, m.cross(ctx)
}

func (*memoryDatabase) sharded() bool { return false }

func (m *memoryDatabase) commitPoint(ctx context.Context) (Position, error) { return m.lastWrite(ctx) }

func (m *memoryDatabase) lastWrite(ctx context.Context) (Position, error) {
	return m.oplog.last(), m.cross(ctx)
}

func (m *memoryDatabase) oplogStart(ctx context.Context) (Position, error) {
	return m.oplog.oldest(), m.cross(ctx)
}

func (m *memoryDatabase) watch(ctx context.Context, sc scope, start startPoint) (cursor, error) {
	if err := m.cross(ctx); err != nil {
		return nil, err
	}
	if m.homeOnly.Load() && slices.ContainsFunc(sc.collections, isForeign) {
		panic("an instance with no other databases has opened a stream on the cluster")
	}
	o := m.oplog
	o.mu.Lock()
	defer o.mu.Unlock()
	if start.at < o.writes[o.first].at {
		return nil, mongo.CommandError{Code: 286}
	}
	o.cursors[sc.comment]++
	o.opened.Add(1)
	return &memoryCursor{db: m, scope: sc, index: from(o.writes, start.at), mark: start.at, restarts: o.restarts}, nil
}

func (m *memoryDatabase) isView(ctx context.Context, _ string) (bool, error) {
	m.listings.Add(1)
	return false, m.cross(ctx)
}

func (m *memoryDatabase) confirmedWrite(ctx context.Context) (Position, error) {
	return m.lastWrite(ctx)
}

func (m *memoryDatabase) lastEntry(ctx context.Context) (landmark, error) {
	if err := m.cross(ctx); err != nil || m.noOplog || m.auditless.Load() {
		return landmark{}, cmp.Or(err, errNoOplog)
	}
	writes := m.oplog.all()
	last := writes[len(writes)-1]
	return landmark{oplogEntry, last.at, wallSum(last.wall)}, nil
}

func (m *memoryDatabase) anyCollection(ctx context.Context) (landmark, error) {
	return landmark{}, m.cross(ctx)
}

// writeFrom returns the first write at or after a position, and its term, unless that is out of reach.
func (m *memoryDatabase) writeFrom(at Position) (_ write, term int64, ok bool) {
	m.lookups.Add(1)
	writes := m.oplog.all()
	i := from(writes, at)
	if i == len(writes) || at < m.oplog.oldest() {
		return write{}, 0, false
	}
	for _, w := range writes[:i+1] {
		if w.opensTerm {
			term++
		}
	}
	return writes[i], term, true
}

func (m *memoryDatabase) lacks(ctx context.Context, l landmark) (bool, error) {
	err := m.cross(ctx)
	w, _, ok := m.writeFrom(l.at)
	visible := l.isEvent() || l.kind == oplogEntry && !m.noOplog
	return err == nil && ok && visible && (w.at != l.at || wallSum(w.wall) != l.sum), err
}

func (m *memoryDatabase) stretchAt(ctx context.Context, at Position) (stretch, error) {
	err := m.cross(ctx)
	switch w, term, ok := m.writeFrom(at); {
	case !ok || m.noOplog:
		return stretch{term: unknownTerm}, err
	case w.at > at && w.opensTerm:
		return stretch{from: at, to: w.at - 1, term: term, replaced: true}, err
	default:
		return stretch{from: at, to: w.at, term: term}, err
	}
}

const memoryReplyEvents = 8

type memoryCursor struct {
	db       *memoryDatabase
	scope    scope
	index    int // of the next write
	mark     Position
	restarts int  // of the oplog, when it opened
	idle     bool // the last reply reached the oplog's end
}

// next ends a reply after a random number of events, also within a transaction.
func (c *memoryCursor) next(ctx context.Context) (events []bson.Raw, _ Position, _ error) {
	o := c.db.oplog
	if grown := o.grown.Next(); c.idle && c.index == len(o.all()) {
		select {
		case <-grown:
		case <-time.After(10 * awaitTime): // fewer idle replies make a quicker test
		}
	}
	if err := c.db.cross(ctx); err != nil {
		return nil, 0, err
	}
	o.mu.Lock()
	writes, first, restarts := o.writes, o.first, o.restarts
	o.mu.Unlock()
	if restarts != c.restarts {
		return nil, 0, errLinkDown
	}
	if c.index < first {
		return nil, 0, mongo.CommandError{Code: 136}
	}
	for room := 1 + o.dice.intN(memoryReplyEvents); c.index < len(writes) && len(events) < room; c.index++ {
		w := writes[c.index]
		if err := hold(ctx, w.scanTime); err != nil {
			return nil, 0, err
		}
		c.mark = w.at
		if !c.wants(w) {
			continue
		}
		if w.unsendable {
			return nil, 0, mongo.CommandError{Code: 10334}
		}
		events = append(events, w.event)
	}
	c.idle = events == nil
	return events, c.mark, nil
}

// rest is not ended by a write that gives no event.
func (c *memoryCursor) rest(ctx, undisturbed context.Context) ([]bson.Raw, Position, error) {
	o := c.db.oplog
	c.db.rests.Add(1)
	for timeout := time.After(restTime); ; {
		grown := o.grown.Next()
		o.mu.Lock()
		news := o.restarts != c.restarts || slices.ContainsFunc(o.writes[c.index:], c.wants)
		o.mu.Unlock()
		if !news {
			select {
			case <-grown:
				continue
			case <-undisturbed.Done():
				return nil, 0, cmp.Or(c.db.cross(ctx), errInterrupted)
			case <-timeout:
			}
		}
		c.idle = false
		return c.next(ctx)
	}
}

func (c *memoryCursor) wants(w write) bool {
	if slices.Contains(schemaEvents, w.event.Lookup("operationType").StringValue()) {
		return !isForeign(w.collection) || slices.ContainsFunc(c.scope.collections, isForeign)
	}
	database, collection := namespace.Split(w.collection)
	return !slices.Contains(c.scope.except, w.collection) && slices.ContainsFunc(c.scope.collections, func(selector string) bool {
		return namespace.Collection(selector) == collection && namespace.Matches(namespace.Database(selector), database)
	})
}

func (*memoryCursor) ID() int64 { return 1 }

func (c *memoryCursor) Close(context.Context) error {
	o := c.db.oplog
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cursors[c.scope.comment]--
	return nil
}

// weather is how badly a memoryRedis behaves. Chances are in percent.
type weather struct {
	lose, repeat, delay int
	longestDelay        time.Duration // a delayed message is overtaken by later ones
	everyoneLeads       bool
}

type memoryRedis struct {
	dice *dice

	mu          sync.Mutex
	weather     weather
	subscribers map[string]chan string
	holder      string
	expires     time.Time
	largest     int // of the messages so far
}

func (r *memoryRedis) set(w weather) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.weather = w
}

// send passes e to one subscriber. The caller holds mu.
func (r *memoryRedis) send(inbox chan<- string, e pubsub.Envelope) {
	arrive := func() {
		select {
		case inbox <- string(e.Payload):
		default: // Redis does not wait for a slow subscriber either
		}
	}
	switch w := r.weather; {
	case r.dice.percent(w.lose):
	case r.dice.percent(w.repeat):
		arrive()
		fallthrough
	case r.dice.percent(w.delay):
		time.AfterFunc(r.dice.upTo(w.longestDelay), arrive)
	default:
		arrive()
	}
}

// memoryBroker is one instance's view of a memoryRedis.
type memoryBroker struct {
	link
	redis *memoryRedis
}

func (b *memoryBroker) publish(ctx context.Context, envelopes []pubsub.Envelope) error {
	if err := b.cross(ctx); err != nil {
		return err
	}
	r := b.redis
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range envelopes {
		r.largest = max(r.largest, len(e.Payload))
		for id, inbox := range r.subscribers {
			if e.To == id || e.To == everyone {
				r.send(inbox, e)
			}
		}
	}
	return nil
}

func (b *memoryBroker) subscribe(ctx context.Context, self string, receive func(string) error) error {
	inbox := make(chan string, 128)
	b.redis.mu.Lock()
	b.redis.subscribers[self] = inbox
	b.redis.mu.Unlock()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case payload := <-inbox:
			if err := b.cross(ctx); err != nil {
				return err
			}
			if err := receive(payload); err != nil {
				return err
			}
		}
	}
}

func (b *memoryBroker) takeLease(ctx context.Context, self string) (string, error) {
	if err := b.cross(ctx); err != nil {
		return "", err
	}
	r := b.redis
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holder == self || !time.Now().Before(r.expires) || r.weather.everyoneLeads {
		r.holder, r.expires = self, time.Now().Add(leaseTime)
	}
	return r.holder, nil
}

func (b *memoryBroker) dropLease(ctx context.Context, self string) {
	if b.cross(ctx) != nil {
		return
	}
	b.redis.mu.Lock()
	defer b.redis.mu.Unlock()
	if b.redis.holder == self {
		b.redis.expires = time.Time{}
	}
}
