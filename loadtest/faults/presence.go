package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"
)

const (
	// joinID is the id of the join that each connection makes, in its client's chatRoom.
	joinID = "presence"
	// chatMembers is the size of a room, whose messages grow with the square of it.
	chatMembers = 10
	// chatInterval is how often a member changes its state and sends a message.
	chatInterval = 500 * time.Millisecond
	// ghostTime is how long an abandoned connection may stay listed: the gateways'
	// peer_timeout and ping_interval, with room for a pause of theirs.
	ghostTime = time.Minute

	chatsChecked = "messages of channels checked"
)

// A member is one connection's join. Its states and messages are numbered. client.mu guards it.
type member struct {
	counts  bool // it is told only the number of members
	id      string
	state   int
	saidAt  time.Time
	leftAt  time.Time // when its connection was abandoned
	members int
	list    map[string]int // states by member
	staged  map[string]int // nil outside a snapshot
	states  map[string]int // the latest seen of each member, listed or not
	heard   map[string]int
}

type memberDoc struct {
	ID      string `json:"_id"`
	State   struct{ N int }
	Members int
}

type channelMessage struct {
	Type, Member string
	Docs         []memberDoc
	From         memberDoc
	Data         int
	Changes      []struct {
		Op  string
		ID  string `json:"_id"`
		Doc memberDoc
	}
}

func (s *session) join(ctx context.Context) error {
	m, presence := &member{states: map[string]int{}, heard: map[string]int{}}, "list"
	if m.counts = s.rng.IntN(4) == 0; m.counts {
		presence = "count"
	}
	s.mu.Lock()
	s.member = m
	s.mu.Unlock()
	return s.write(ctx, `{"type":"join","id":%q,"channel":"chat","key":%d,"presence":%q}`, joinID, s.chatRoom, presence)
}

// part ends the member with its connection. An abandoned one stays until the gateway notices.
func (c *client) part(abandoned bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if abandoned {
		c.member.leftAt, c.ghosts = time.Now(), append(c.ghosts, c.member)
	}
	c.member = nil
}

// chat keeps the state still while the run settles, so that all can agree on it.
func (s *session) chat(ctx context.Context, now time.Time) error {
	s.mu.Lock()
	m := s.member
	due := m != nil && now.Sub(m.saidAt) >= chatInterval && !s.settling.Load()
	if due {
		m.state, m.saidAt = m.state+1, now
	}
	s.mu.Unlock()
	if !due {
		return nil
	}
	if err := s.write(ctx, `{"type":"track","id":%q,"state":{"n":%d}}`, joinID, m.state); err != nil {
		return err
	}
	return s.write(ctx, `{"type":"send","id":%q,"data":%d}`, joinID, m.state)
}

func isOfJoin(line []byte) bool {
	_, afterType, _ := bytes.Cut(line, []byte(","))
	return bytes.HasPrefix(afterType, []byte(`"id":"`+joinID+`"`))
}

// hear checks one message of the join.
func (s *session) hear(line []byte) error {
	var message channelMessage
	err := json.Unmarshal(line, &message)
	if err == nil {
		s.mu.Lock()
		err = s.member.apply(message)
		s.mu.Unlock()
	}
	if err != nil {
		return fmt.Errorf("%s got %.300q: %w", s.name, line, err)
	}
	if message.Type == "message" {
		s.chats.Add(1)
	}
	return nil
}

func (m *member) apply(message channelMessage) (err error) {
	inSnapshot := message.Type == "snapshot" || message.Type == "ready"
	switch from := message.From.ID; {
	case message.Type == "error":
		return errors.New("the join was ended")
	case inSnapshot != (m.staged != nil) || m.id == "" && !inSnapshot && message.Type != "reset":
		return errors.New("it is out of place")
	case message.Type == "reset":
		m.staged = map[string]int{}
	case message.Type == "ready":
		m.id, m.list, m.staged = message.Member, m.staged, nil
	case message.Type == "message" && (from == m.id || message.Data <= m.heard[from]):
		return errors.New("it is the member's own, repeated or out of order")
	case message.Type == "message":
		m.heard[from] = message.Data
	}
	for _, doc := range message.Docs {
		err = errors.Join(err, m.put(m.staged, doc, false))
	}
	for _, c := range message.Changes {
		if c.Op != "remove" {
			err = errors.Join(err, m.put(m.list, c.Doc, c.Op == "update"))
		} else if _, ok := m.list[c.ID]; ok {
			delete(m.list, c.ID)
		} else {
			return fmt.Errorf("%s is not listed", c.ID)
		}
	}
	return err
}

func (m *member) put(list map[string]int, doc memberDoc, update bool) error {
	if _, listed := list[doc.ID]; listed != update || doc.State.N < m.states[doc.ID] {
		return fmt.Errorf("%q is added twice, is updated before that, or has stepped back from state %d", doc.ID, m.states[doc.ID])
	}
	list[doc.ID], m.states[doc.ID], m.members = doc.State.N, doc.State.N, doc.Members
	return nil
}

// A census is who is in one room.
type census struct {
	states  map[string]int  // of the connected members
	ghosts  map[string]bool // that may still be listed
	unnamed int             // ghosts that never read their id
}

// presenceAgrees compares every client's list or count with the members that there are.
// Connections abandoned less than grace ago may be among them.
func (r *run) presenceAgrees(grace time.Duration) error {
	for _, c := range r.clients {
		c.mu.Lock()
		defer c.mu.Unlock()
	}
	rooms := map[int]*census{}
	for _, c := range r.clients {
		if c.member == nil || c.member.id == "" {
			return fmt.Errorf("%s has not joined", c.name)
		}
		if rooms[c.chatRoom] == nil {
			rooms[c.chatRoom] = &census{states: map[string]int{}, ghosts: map[string]bool{}}
		}
		room := rooms[c.chatRoom]
		room.states[c.member.id] = c.member.state
		for _, ghost := range c.ghosts {
			switch {
			case time.Since(ghost.leftAt) >= grace:
			case ghost.id == "":
				room.unnamed++
			default:
				room.ghosts[ghost.id] = true
			}
		}
	}
	for _, c := range r.clients {
		if err := rooms[c.chatRoom].check(c.member); err != nil {
			return fmt.Errorf("%s %w", c.name, err)
		}
	}
	return nil
}

func (c *census) check(m *member) error {
	if m.counts {
		if m.members < len(c.states) || m.members > len(c.states)+len(c.ghosts)+c.unnamed {
			return fmt.Errorf("counts %d members, and there are %d", m.members, len(c.states))
		}
		return nil
	}
	list, unnamed := maps.Clone(m.list), c.unnamed
	for id := range list {
		if _, connected := c.states[id]; c.ghosts[id] {
			delete(list, id)
		} else if !connected && unnamed > 0 {
			delete(list, id)
			unnamed--
		}
	}
	if !maps.Equal(list, c.states) {
		return fmt.Errorf("lists %v, and there are %v", list, c.states)
	}
	return nil
}

// awaitPresence waits until presenceAgrees.
func (r *run) awaitPresence(ctx context.Context, grace time.Duration) error {
	if err := eventually(ctx, "every list of members to be true", func(context.Context) error { return r.presenceAgrees(grace) }); err != nil {
		return errors.Join(err, r.crashes())
	}
	return nil
}
