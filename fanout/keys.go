package fanout

import (
	"container/list"
	"maps"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/route"
)

// maxIdleKeys bounds the keys that linger after their last follower.
const maxIdleKeys = 100_000

// track is one followed key, with its recent commits.
type track struct {
	key       route.Key
	followers int
	version   uint64   // of the first key set that holds it
	after     Position // commits holds all that hit the key after this; zero until covered
	commits   []*Commit

	idle      *list.Element // in keySet.idle, while there are no followers
	idleSince time.Time
}

// keySet is the versioned set of keys that this instance follows. Whoever reads
// the stream for the instance says which version a batch was routed by.
//
// A key lingers after its last follower, so that a client that reconnects finds
// its history, and the stream is rarely reopened.
type keySet struct {
	tracks    map[route.Key]*track
	table     route.Table[*track]
	idle      list.List          // of *track, longest idle first
	version   uint64             // the last that was issued
	edits     map[route.Key]bool // since then: whether the key is in the set now
	uncovered []*track           // by version
}

// keyUpdate takes a key set from version Base to Version. A zero Base starts
// from the empty set.
type keyUpdate struct {
	Base, Version uint64
	Add, Remove   []route.Key
}

func newKeySet() keySet {
	return keySet{tracks: map[route.Key]*track{}, edits: map[route.Key]bool{}, version: 1}
}

func (s *keySet) follow(key route.Key) *track {
	t := s.tracks[key]
	switch {
	case t == nil:
		t = &track{key: key, version: s.version + 1}
		s.tracks[key] = t
		s.table.Add(key, t)
		s.edits[key] = true
		s.uncovered = append(s.uncovered, t)
	case t.idle != nil:
		s.idle.Remove(t.idle)
		t.idle = nil
	}
	t.followers++
	return t
}

func (s *keySet) release(t *track, now time.Time) {
	if t.followers--; t.followers == 0 {
		t.idle, t.idleSince = s.idle.PushBack(t), now
	}
}

// expire drops the keys that have been idle since before cutoff.
func (s *keySet) expire(cutoff time.Time) {
	for s.idle.Len() > 0 {
		t, _ := s.idle.Front().Value.(*track)
		if t.idleSince.After(cutoff) && s.idle.Len() <= maxIdleKeys {
			return
		}
		s.idle.Remove(t.idle)
		delete(s.tracks, t.key)
		s.table.Remove(t.key, t)
		s.edits[t.key] = false
	}
}

// issue makes the edits so far a new version, if there are any.
func (s *keySet) issue() keyUpdate {
	update := keyUpdate{Base: s.version, Version: s.version}
	if len(s.edits) == 0 {
		return update
	}
	for key, present := range s.edits {
		if present {
			update.Add = append(update.Add, key)
		} else {
			update.Remove = append(update.Remove, key)
		}
	}
	s.edits = map[route.Key]bool{}
	s.version++
	update.Version = s.version
	return update
}

// issueAll is issue for a reader that knows no earlier version.
func (s *keySet) issueAll() keyUpdate {
	return keyUpdate{Version: s.issue().Version, Add: slices.Collect(maps.Keys(s.tracks))}
}

// cover notes that all batches after a position are routed by version or a later
// one. It reports whether that covers a key for the first time.
func (s *keySet) cover(version uint64, after Position) bool {
	n := 0
	for ; n < len(s.uncovered) && s.uncovered[n].version <= version; n++ {
		s.uncovered[n].after = after
	}
	s.uncovered = slices.Delete(s.uncovered, 0, n)
	return n > 0
}
