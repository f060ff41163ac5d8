package protocol

import (
	"strconv"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// partBytes is the size at which a commit goes on in another message.
const partBytes = 256 << 10

// Op is what an Edit does to a result.
type Op uint8

// The three edits.
const (
	Add Op = iota
	Update
	Remove
)

// NoIndex is the Index of an edit to a result that has no order.
const NoIndex = -1

// Edit is one change to a query's result.
type Edit struct {
	Op      Op
	Doc     bson.Raw      // add and update
	Index   int           // add and update: the place once the edit is applied
	Hash    string        // add and update, if the client asked for hashes
	ID      bson.RawValue // remove
	Evicted bool          // remove: only the limit pushed the document out
}

// Changes encodes edits, in parts if they are large. Only the last part has the
// token.
func Changes(token string, edits []Edit) []Line {
	return inParts("changes", token, edits, appendEdit)
}

// Events encodes change events as Changes does edits.
func Events(token string, events []bson.Raw) []Line {
	return inParts("events", token, events, AppendJSON)
}

func inParts[T any](kind, token string, all []T, appendItem func([]byte, T) []byte) []Line {
	items := newScratch()
	defer items.release()
	var lines []Line
	for _, item := range all {
		if len(items.text) >= partBytes {
			part := begin(kind, fieldBytes+len(items.text)).flag("more", true).list(kind, items.text)
			lines = append(lines, part.end())
			items.text = items.text[:0]
		}
		items.text = appendItem(items.next(), item)
	}
	last := begin(kind, fieldBytes+len(items.text)).str("token", token).list(kind, items.text)
	return append(lines, last.end())
}

func appendEdit(dst []byte, e Edit) []byte {
	switch e.Op {
	case Add:
		dst = append(dst, `{"op":"add","doc":`...)
	case Update:
		dst = append(dst, `{"op":"update","doc":`...)
	case Remove:
		dst = append(dst, `{"op":"remove","_id":`...)
		dst = appendValue(dst, e.ID.Type, e.ID.Value)
		if e.Evicted {
			dst = append(dst, `,"evicted":true`...)
		}
		return append(dst, '}')
	}
	dst = AppendJSON(dst, e.Doc)
	if e.Index != NoIndex {
		dst = strconv.AppendInt(append(dst, `,"index":`...), int64(e.Index), 10)
	}
	if e.Hash != "" {
		dst = appendString(append(dst, `,"hash":`...), []byte(e.Hash))
	}
	return append(dst, '}')
}

// scratch holds the items of an array while their size is unknown, so that a
// Line, which queues may hold for long, is allocated once and without slack.
type scratch struct{ text []byte }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func newScratch() *scratch { return scratches.Get().(*scratch) }

// next returns the text, ready for another item to be appended.
func (s *scratch) next() []byte {
	if len(s.text) == 0 {
		return s.text
	}
	return append(s.text, ',')
}

func (s *scratch) release() {
	if cap(s.text) <= 4*partBytes { // one huge document must not pin its size
		s.text = s.text[:0]
		scratches.Put(s)
	}
}
