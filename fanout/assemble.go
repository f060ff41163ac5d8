package fanout

import (
	"bytes"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

const (
	// replyEvents is the batch size asked of MongoDB.
	replyEvents = 2000
	// smallReplyBytes is the size up to which a reply is taken to have ended for
	// want of events and not of room.
	smallReplyBytes = 16 << 10
)

// assembler turns the replies of one change stream into whole commits.
//
// MongoDB does not say whether a reply that ends at some cluster time holds all
// events of that time. It does unless the next event did not fit. So the last
// commit is held for the next reply if it is a transaction or the reply is large.
// What remains is a small reply cut short by an event of nearly 16 MB from the
// same insertMany. That event arrives late, and is reported as Oversized.
type assembler struct {
	start    Position // the stream repeats this commit, which the caller already has
	through  Position // all up to here has been handed on
	sharded  bool     // another shard may still have events of the same time
	maxBytes int      // in one commit

	commits  []*Commit // not handed on; the last may be incomplete
	size     int       // of the last commit
	last     *Change   // in the current reply
	events   int       // in the current reply
	bytes    int       // in the current reply
	late     []*Change // to be reported at the next position
	fragment []byte    // the fields so far of an event that MongoDB split

	// invalidated is the token of the event that ended the stream, if one did.
	invalidated bson.Raw
}

// add takes the next event of the current reply, and keeps no reference to it.
func (a *assembler) add(raw bson.Raw) error {
	a.events++
	a.bytes += len(raw)
	event, err := a.join(raw)
	if event == nil {
		return err
	}
	change, err := parseChange(event)
	if err != nil {
		return err
	}
	a.last = change
	switch {
	case change.invalidates:
		a.invalidated = event.Lookup("_id").Document()
	case change.at <= a.start:
	case change.at <= a.through:
		a.late = addOversized(a.late, change)
	default:
		a.append(change)
	}
	return nil
}

// join returns a copy of the whole event, or nil if more fragments must follow.
func (a *assembler) join(raw bson.Raw) (bson.Raw, error) {
	split, ok := raw.Lookup("splitEvent").DocumentOK()
	if !ok {
		return bytes.Clone(raw), nil
	}
	if a.fragment == nil {
		a.fragment = make([]byte, 4) // the document's length
	}
	first := len(a.fragment) == 4
	err := eachField(raw, func(field bsoncore.Element) {
		if key := field.Key(); key != "splitEvent" && (key != "_id" || first) {
			a.fragment = append(a.fragment, field...)
		}
	})
	if err != nil || !split.Lookup("fragment").Equal(split.Lookup("of")) {
		return nil, err
	}
	event, err := bsoncore.AppendDocumentEnd(a.fragment, 0)
	a.fragment = nil
	return event, err
}

func (a *assembler) append(change *Change) {
	if n := len(a.commits); n == 0 || a.commits[n-1].At != change.at {
		a.commits = append(a.commits, &Commit{At: change.at, Changes: a.late})
		a.size, a.late = 0, nil
	}
	commit := a.commits[len(a.commits)-1]
	commit.Changes = append(commit.Changes, change)
	if a.size += len(change.Event); a.size > a.maxBytes {
		var kept []*Change
		for _, c := range commit.Changes {
			kept = addOversized(kept, c)
		}
		commit.Changes = kept
	}
}

// addOversized records that c is left out, once for each collection. A schema
// event is small, and stays.
func addOversized(changes []*Change, c *Change) []*Change {
	if c.Affects("") {
		return append(changes, c)
	}
	if slices.ContainsFunc(changes, func(o *Change) bool { return o.Kind == Oversized && o.Collection == c.Collection }) {
		return changes
	}
	return append(changes, oversized(c.Collection))
}

// cut ends a reply whose resume token stands at mark, and returns the commits
// that are now known to be whole.
func (a *assembler) cut(mark Position) Batch {
	if !a.complete(mark) {
		mark--
	}
	a.last, a.events, a.bytes = nil, 0, 0
	if mark <= a.through {
		return Batch{To: a.through}
	}
	a.through = mark

	whole := len(a.commits)
	if whole > 0 && a.commits[whole-1].At > mark {
		whole--
	}
	batch := Batch{Commits: a.commits[:whole:whole], To: mark}
	a.commits = slices.Clone(a.commits[whole:])
	if a.late != nil {
		batch.Commits = append(batch.Commits, &Commit{At: mark, Changes: a.late})
		a.late = nil
	}
	return batch
}

// complete reports whether the reply left no event at mark for the next one.
func (a *assembler) complete(mark Position) bool {
	switch {
	case a.invalidated != nil:
		return true
	case a.sharded || a.fragment != nil:
		return false
	case a.last == nil || a.last.at < mark:
		return true // the token moves past the last event only at the oplog's end
	default:
		return !a.last.inTransaction && a.events < replyEvents && a.bytes <= smallReplyBytes
	}
}
