package history

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Client follows what one client receives, across its connections. It is safe for
// concurrent use. After a violation its state means nothing.
type Client struct {
	// Frugal says that its queries ask for patch and collapse, and send a digest. Set it before use.
	Frugal bool

	name     string
	truth    *Truth
	patience time.Duration

	mu      sync.Mutex
	subs    map[string]*subscription // by the query's name, which is also the id on the wire
	latest  Position                 // of the last commit that this connection delivered in order
	pending []claim                  // wait for the truth to pass them
	tally   Tally
}

// Tally counts what has been checked.
type Tally struct {
	Deliveries int            // changes and events messages with a token
	Changes    int            // the changes and events in them
	Snapshots  int            // whole ones
	Resumes    int            // that needed no snapshot
	Patches    int            // among the changes
	Digests    int            // snapshots that one has shortened
	Syncs      int            // answered
	Resets     map[string]int // by reason
	Errors     map[string]int // by code
}

// Add adds other to t.
func (t *Tally) Add(other Tally) {
	t.Deliveries += other.Deliveries
	t.Changes += other.Changes
	t.Snapshots += other.Snapshots
	t.Resumes += other.Resumes
	t.Patches += other.Patches
	t.Digests += other.Digests
	t.Syncs += other.Syncs
	for reason, n := range other.Resets {
		count(&t.Resets, reason, n)
	}
	for code, n := range other.Errors {
		count(&t.Errors, code, n)
	}
}

func count(counts *map[string]int, key string, n int) {
	if *counts == nil {
		*counts = map[string]int{}
	}
	(*counts)[key] += n
}

type phase uint8

const (
	closed  phase = iota
	opening       // subscribed, and not yet ready
	syncing       // fell behind on this connection
	staging       // between a reset and its ready
	ready
)

type subscription struct {
	*Query
	phase phase
	since time.Time // when it was opened or fell behind
	asked Position  // the truth's position when it was opened

	token  string
	at     Position
	rows   map[int64]Row
	order  []Row // a window's rows
	hash   uint64
	last   *Message // the latest with a token
	staged []Row
	parts  Message // held until the commit's last part

	names, stagedNames map[int64]string // the gateway's hashes of rows and staged, by _id
}

// NewClient returns a client with no subscription. patience is how long the gateway
// must have tried to replay a plain query before it may reset it as too far behind.
func NewClient(name string, truth *Truth, patience time.Duration) *Client {
	return &Client{name: name, truth: truth, patience: patience, subs: map[string]*subscription{}}
}

// Subscribe notes that q is being asked for, and returns the token to send with it.
// Without resume, the client forgets what it held.
func (c *Client) Subscribe(q *Query, resume bool, now time.Time) (token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.subs[q.Name]
	if s == nil || !resume {
		s = &subscription{Query: q}
		c.subs[q.Name] = s
	}
	s.phase, s.since, s.asked = opening, now, c.truth.Through()
	s.staged, s.parts = nil, Message{}
	return s.token
}

// Disconnect notes that the connection is gone.
func (c *Client) Disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest = 0
	for _, s := range c.subs {
		s.phase = closed
	}
}

// Receive takes a message about a subscription, and keeps it. It returns a *Violation
// if the message is wrong whatever the database did.
func (c *Client) Receive(m *Message, now time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.subs[m.ID]
	if s == nil || s.phase == closed {
		return fmt.Errorf("%s got %v for %q, which is not open", c.name, m, m.ID)
	}
	cl := claim{query: s.Query, message: m, previous: s.last, phase: s.phase, from: s.at, to: After(now), received: After(now)}
	cl.collapses = c.collapses(s)
	broken := s.leaks(m)
	if broken == nil {
		broken = c.take(s, &cl, now)
	}
	if broken != nil {
		c.truth.mu.RLock()
		defer c.truth.mu.RUnlock()
		return c.explain(broken, cl)
	}
	return nil
}

func (c *Client) take(s *subscription, cl *claim, now time.Time) *Violation {
	switch m := cl.message; m.Type {
	case "reset", "error":
		cl.waited = now.Sub(s.since)
		if s.token == "" {
			cl.asked = s.asked
		}
		c.pending = append(c.pending, *cl)
		s.phase, s.staged, s.stagedNames, s.parts = staging, nil, map[int64]string{}, Message{}
		if m.Type == "error" {
			s.phase = closed
		}
	case "syncing":
		if s.phase == ready {
			s.phase, s.since = syncing, now
		}
	case "snapshot", "keep":
		if s.phase != staging {
			return violated(Honest, "a snapshot came without a reset")
		}
		if m.Type == "keep" {
			c.tally.Digests++
			return s.keep(m)
		}
		s.staged = append(s.staged, m.Docs...)
		for i, hash := range m.Hashes {
			s.stagedNames[m.Docs[i].ID] = hash
		}
	case "changes", "events":
		if s.phase == staging {
			return violated(Exact, "changes came inside a snapshot")
		}
		if m.More {
			s.parts.Changes, s.parts.Events = append(s.parts.Changes, m.Changes...), append(s.parts.Events, m.Events...)
			return nil
		}
		if s.holdsParts() {
			m.Changes, m.Events = append(s.parts.Changes, m.Changes...), append(s.parts.Events, m.Events...)
			s.parts = Message{}
		}
		return c.advance(s, cl)
	case "ready", "progress":
		if s.holdsParts() {
			return violated(Whole, "a token came between the parts of a commit")
		}
		return c.advance(s, cl)
	}
	return nil
}

func (s *subscription) holdsParts() bool { return s.parts.Changes != nil || s.parts.Events != nil }

// leaks looks at each document as it arrives, since its snapshot or commit may never be finished.
func (s *subscription) leaks(m *Message) *Violation {
	if !s.Restricted && s.Related == nil {
		return nil
	}
	docs := slices.Clip(m.Docs)
	for _, change := range m.Changes {
		if change.Op != "remove" && change.Patch == "" { // which expand looks at
			docs = append(docs, change.Doc)
		}
	}
	for _, doc := range docs {
		room := doc.Room
		if s.Kind == Groups {
			room = doc.ID
		}
		if s.hides(room, doc.Secret) || doc.Best != (Child{}) && s.Related.hides(doc.Best.Room, doc.Best.Secret) {
			return violated(Private, "%+v is outside the grant", doc)
		}
	}
	return nil
}

// hides reports whether the grant forbids a document of this room, with this secret.
func (q *Query) hides(room, secret int64) bool {
	return q != nil && q.Restricted && (secret != 0 || !q.Rooms.holds(room))
}

// advance applies a message that has a token.
func (c *Client) advance(s *subscription, cl *claim) (broken *Violation) {
	m := cl.message
	var err error
	if cl.to, err = positionOf(m.Token); err != nil {
		return violated(Exact, "%v", err)
	}
	switch {
	case cl.to < cl.from:
		return violated(Ordered, "the token went back from %v to %v", cl.from, cl.to)
	case cl.delivers():
		broken = c.deliver(s, cl)
	case cl.starts():
		broken = s.start(cl)
	case s.phase == staging:
		return violated(Exact, "a token came inside a snapshot")
	}
	if broken != nil {
		return broken
	}
	if m.Type == "ready" {
		s.phase = ready
	}
	s.token, s.at, s.last, cl.hash = m.Token, cl.to, m, s.hash
	c.pending = append(c.pending, *cl)
	return nil
}

// start puts the staged snapshot in place of the result.
func (s *subscription) start(cl *claim) *Violation {
	switch {
	case s.Kind == Feed && s.token != "":
		return violated(Honest, "a feed started afresh in spite of its token")
	case s.Kind != Feed && s.phase != staging:
		return violated(Honest, "a query started afresh without a reset")
	}
	cl.message.Docs, s.staged, s.names = s.staged, nil, s.stagedNames
	s.rows, s.hash = map[int64]Row{}, s.hashRows(cl.message.Docs)
	for _, row := range cl.message.Docs {
		s.rows[row.ID] = row
	}
	if s.Kind == Window {
		s.order = slices.Clone(cl.message.Docs)
	}
	return nil
}

func (c *Client) deliver(s *subscription, cl *claim) *Violation {
	m := cl.message
	switch {
	case s.token == "":
		return violated(Exact, "changes came before the first ready")
	case cl.to > cl.from:
	case s.last.Type == m.Type && (!slices.Equal(s.last.Changes, m.Changes) || !slices.Equal(s.last.Events, m.Events)):
		return violated(Whole, "the commit at %v came as two messages", cl.to)
	default:
		return violated(Once, "the commit at %v came again", cl.to)
	}
	if s.phase == ready && s.Kind != Throttled {
		if cl.to < c.latest {
			return violated(Ordered, "the commit at %v came after another subscription's at %v", cl.to, c.latest)
		}
		c.latest = cl.to
	}
	if s.Kind == Feed {
		s.hash = 0
	}
	for _, e := range m.Events {
		s.hash = hashEvent(s.hash, e.Op, e.Key.ID, e.fields())
	}
	for i := range m.Changes {
		if broken := c.apply(s, &m.Changes[i]); broken != nil && (broken.Guarantee == Private || !c.misread(cl)) {
			return broken
		}
	}
	if s.Kind == Window {
		s.hash = s.hashRows(s.order)
	}
	return nil
}

func (c *Client) apply(s *subscription, change *Change) *Violation {
	if change.Patch != "" && c.Frugal {
		c.tally.Patches++
		if broken := s.expand(change); broken != nil {
			return broken
		}
	}
	return s.edit(*change)
}

func (c *Client) misread(cl *claim) bool {
	c.truth.mu.RLock()
	defer c.truth.mu.RUnlock()
	return c.truth.mayBeMisread(cl)
}

func (s *subscription) edit(change Change) *Violation {
	id := change.Doc.ID
	if change.Op == "remove" {
		id = change.ID
	}
	old, held := s.rows[id]
	switch {
	case held && change.Op == "add":
		return violated(Once, "add of %d, which the client holds", id)
	case !held && change.Op == "remove" && s.Restricted:
		return violated(Private, "remove of %d, which the client was never shown", id)
	case !held && change.Op != "add":
		return violated(Exact, "%s of %d, which the client lacks", change.Op, id)
	}
	s.hash += hashRow(change.Doc, 0) - hashRow(old, 0)
	s.order = slices.DeleteFunc(s.order, func(row Row) bool { return row.ID == id })
	if change.Op == "remove" {
		delete(s.rows, id)
		delete(s.names, id)
		return nil
	}
	if s.rows[id] = change.Doc; change.Hash != "" {
		s.names[id] = change.Hash
	}
	if s.Kind == Window {
		if change.Index < 0 || change.Index > len(s.order) {
			return violated(Exact, "index %d in a window of %d rows", change.Index, len(s.order))
		}
		s.order = slices.Insert(s.order, change.Index, change.Doc)
	}
	return nil
}

// Tally returns what has been checked so far.
func (c *Client) Tally() Tally {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tally
	t.Resets, t.Errors = maps.Clone(t.Resets), maps.Clone(t.Errors)
	return t
}
