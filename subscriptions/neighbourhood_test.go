package subscriptions

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/limits"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/outbox"
	"github.com/tidewire/tidewire/internal/route"
	"github.com/tidewire/tidewire/subscriptions/internal/share"
	"github.com/tidewire/tidewire/subscriptions/internal/store"
	"github.com/tidewire/tidewire/subscriptions/internal/timeline"
)

// neighbourhood is one hub that several users share, over a simulated database with no faults.
type neighbourhood struct {
	*Hub
	t      *testing.T
	db     *costlyDB
	source *watchedSource
	conns  []*neighbour
	frame  []byte
}

func inNeighbourhood(t *testing.T, lim limits.Limits, test func(*testing.T, *neighbourhood)) {
	synctest.Test(t, func(t *testing.T) {
		db := &costlyDB{simDB: newSimDB(&dice{})}
		n := &neighbourhood{t: t, db: db, source: &watchedSource{simSource: newSimSource(db.simDB)}, frame: make([]byte, 64<<10)}
		o := Options{Secrets: []string{testSecret}, MendImages: func(string) {}, Limits: lim, Metrics: metrics.New(), Log: slog.New(slog.DiscardHandler)}
		n.Hub = newHub(o, n.source, db, "app")
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { n.source.run(ctx) })
		running.Go(func() { n.Run(ctx) })

		test(t, n)
		for _, c := range n.conns {
			c.hangUp()
		}
		n.pass(2 * time.Second)
		if behind := gauge(n.metrics.QueriesBehind); behind != 0 {
			t.Errorf("with all clients gone, %d queries are behind", behind)
		}
		time.Sleep(35 * time.Second) // windows wait for their clients to come back
		if bytes, behind, cursors := gauge(n.metrics.StateBytes), gauge(n.metrics.QueriesBehind), int(db.cursors.Load()); bytes+behind+cursors != 0 {
			t.Errorf("with all clients gone, %d bytes are charged, %d queries are behind and %d cursors are open", bytes, behind, cursors)
		}
	})
}

func gauge(g prometheus.Collector) int { return int(testutil.ToFloat64(g)) }

// pass lets some time go by, in which the clients that are not stalled read all that they can.
func (n *neighbourhood) pass(d time.Duration) {
	for range 10 {
		time.Sleep(d / 10)
		for more := true; more; {
			synctest.Wait()
			more = false
			for _, c := range n.conns {
				more = !c.stalled && c.read() || more
			}
		}
	}
}

// moment is long enough for the simulated stream to bring a commit.
const moment = 50 * time.Millisecond

func (n *neighbourhood) put(collection string, docs ...simDoc) {
	n.db.commit(func(tx *simTransaction) {
		for _, doc := range docs {
			c := tx.put(collection, doc)
			c.Event = must(bson.Marshal(bson.M{"fullDocument": c.After})) // a commit's size is that of its events
		}
	})
}

// takeCores stops all work that is off the dispatcher's path, as if it took for ever.
func (n *neighbourhood) takeCores() (giveBack func()) {
	all := make([]*share.Turns, max(1, runtime.GOMAXPROCS(0)/2))
	for i := range all {
		all[i] = share.NewTurns(n.t.Context(), n.ledger.Open(fmt.Sprint("core ", i), ""), 0)
		all[i].Spend(1)
	}
	return func() {
		for _, turns := range all {
			turns.Yield()
		}
	}
}

// expectSlowed requires that one user alone has been slowed, and for this cause.
func (n *neighbourhood) expectSlowed(user string, cause share.Cause) {
	n.t.Helper()
	all := slices.DeleteFunc(n.Slowdowns(), func(s share.Slowdown) bool { return s.Times[cause] == 0 })
	if len(all) != 1 || all[0].User != user || all[0].Times[cause] != gauge(n.metrics.Slowed.WithLabelValues(string(cause))) {
		n.t.Errorf("slowed for %s: %v, want only %s", cause, all, user)
	}
}

// neighbour is one connection. It keeps what each subscription has heard, in brief.
type neighbour struct {
	*neighbourhood
	session  *Session
	queue    *outbox.Queue
	stalled  bool
	heard    map[string][]string
	rows     map[string]int // in its snapshots
	token    string         // the last that any has had
	progress int            // messages, of all together
}

const neighbourAddress = "192.0.2.1"

func (n *neighbourhood) connect(user string) *neighbour {
	c := &neighbour{neighbourhood: n, queue: outbox.New(n.queries.Limits().QueueBytes, func() {}), heard: map[string][]string{}, rows: map[string]int{}}
	c.session, n.conns = n.Open(c.queue, user, neighbourAddress), append(n.conns, c)
	return c
}

func (c *neighbour) hangUp() {
	c.queue.Close(nil)
	c.queue.Discard()
	c.session.Close()
}

func (c *neighbour) subscribe(id any, collection, fields string, requires ...Requirement) {
	c.t.Helper()
	plan := planOf(c.t, subscribe(fmt.Sprintf(`"collection":%q,%s`, collection, fields)))
	plan.Requires = requires
	if err := c.session.Subscribe(fmt.Sprint(id), []Plan{plan}); err != nil {
		c.t.Fatal(err)
	}
}

// read empties the queue, and reports whether it held anything.
func (c *neighbour) read() bool {
	var text []byte
	for frame := (outbox.Frame{More: true}); frame.More; {
		frame = c.queue.Take(c.frame)
		if text = append(text, frame.Text...); len(frame.Text) > 0 && !frame.Unended {
			text = append(text, '\n')
		}
	}
	for line := range bytes.Lines(text) {
		var m simMessage
		if err := json.Unmarshal(line, &m); err != nil {
			c.t.Fatal(err)
		}
		c.token = cmp.Or(m.Token, c.token)
		if m.Type == "progress" {
			c.progress++
		}
		for _, change := range m.Changes {
			c.heard[m.ID] = append(c.heard[m.ID], fmt.Sprint(change.Op, change.ID+change.Doc.ID))
		}
		if c.rows[m.ID] += len(m.Docs); !slices.Contains([]string{"changes", "snapshot", "progress"}, m.Type) {
			c.heard[m.ID] = append(c.heard[m.ID], m.Type+m.Code)
		}
	}
	return len(text) > 0
}

// news returns what a subscription has heard since the last call.
func (c *neighbour) news(id any) string {
	defer delete(c.heard, fmt.Sprint(id))
	return strings.Join(c.heard[fmt.Sprint(id)], " ")
}

func (c *neighbour) expect(id any, want string) {
	c.t.Helper()
	if got := c.news(id); got != want {
		c.t.Fatalf("subscription %v has heard %q, want %q", id, got, want)
	}
}

// watchedSource keeps what the hub tells its source.
type watchedSource struct {
	*simSource
	delivered atomic.Uint64
	keys      atomic.Int64 // that have ever been followed
}

func (s *watchedSource) Delivered(at fanout.Position) { s.delivered.Store(uint64(at)) }

func (s *watchedSource) Follow(keys []route.Key) timeline.Interest {
	s.keys.Add(int64(len(keys)))
	return s.simSource.Follow(keys)
}

// costlyDB adds two collections to a simDB. A read of "slow" never answers. "large" has
// largeRows documents of 16 KB in order of n, which take no memory until they are read.
type costlyDB struct {
	*simDB
	running atomic.Int64 // reads of "slow"

	tally       sync.Mutex
	read        int // bytes of "large"
	open, crest int // those of them whose cursors are open: now, and at most
}

const (
	largeRows  = 2000
	largeBytes = 16_000
)

var largeText = strings.Repeat("x", largeBytes)

func (db *costlyDB) Cursor(collection string, pipeline []bson.D, at fanout.Position) store.Cursor {
	if collection != "slow" && collection != "large" {
		return db.simDB.Cursor(collection, pipeline, at)
	}
	db.cursors.Add(1)
	c := &costlyCursor{db: db, slow: collection == "slow", rows: largeRows}
	if last := pipeline[len(pipeline)-1][0]; last.Key == "$limit" {
		c.rows = min(c.rows, last.Value.(int))
	}
	return c
}

func (db *costlyDB) count(bytes int) (read, crest int) {
	db.tally.Lock()
	defer db.tally.Unlock()
	db.read, db.open = db.read+max(0, bytes), db.open+bytes
	db.crest = max(db.crest, db.open)
	return db.read, db.crest
}

type costlyCursor struct {
	db         *costlyDB
	slow       bool
	next, rows int
}

func (c *costlyCursor) Next(ctx context.Context, n int) (docs []bson.Raw, more bool, _ error) {
	if c.slow {
		c.db.running.Add(1)
		defer c.db.running.Add(-1)
		<-ctx.Done()
		return nil, false, ctx.Err()
	}
	time.Sleep(time.Millisecond)
	for ; len(docs) < n && c.next < c.rows; c.next++ {
		docs = append(docs, must(bson.Marshal(simDoc{ID: c.next, N: c.next, User: largeText})))
	}
	c.db.count(len(docs) * largeBytes)
	return docs, c.next < c.rows, nil
}

func (c *costlyCursor) Close(context.Context) {
	c.db.count(-c.next * largeBytes)
	c.db.cursors.Add(-1)
}
