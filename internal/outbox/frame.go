package outbox

import (
	"time"

	"github.com/tidewire/tidewire/internal/protocol"
)

// Frame is the payload of one WebSocket frame: whole lines joined by "\n", or
// a fragment of one line that is too large for a frame. Fragments mean that a
// stalled connection holds a copy of one frame at most, never of a document.
type Frame struct {
	Text      []byte    // empty if there was nothing to send
	Continues bool      // it carries on from the frame before
	Unended   bool      // the next frame carries on from it
	More      bool      // call Take again; there will be no wake
	Committed time.Time // of its first live change, or zero
}

// MinFrameBytes is the least room that Take needs. It holds the head of any
// line, with an id in which every byte is escaped.
const MinFrameBytes = 64 + 6*protocol.MaxIDBytes

// Take removes one frame's worth from the queue and copies it into buf, which
// must have at least MinFrameBytes.
func (q *Queue) Take(buf []byte) Frame {
	q.mu.Lock()
	defer q.mu.Unlock()

	q.vacate()
	f := Frame{Text: buf[:0:len(buf)], Continues: q.rest != nil}
	if f.Continues {
		q.takeFragment(&f, q.rest)
	} else {
		q.takeLines(&f)
	}
	q.awake = f.More
	if q.hasRoom() {
		q.notify()
	}
	return f
}

func (q *Queue) takeLines(f *Frame) {
	for q.list != nil {
		e := q.list.entries[q.list.head]
		if e.message.holds(q) {
			if !q.closed {
				return
			}
			q.discard()
			break
		}
		if !q.takeEntry(f, e) {
			return
		}
		q.pop()
	}
	if q.last != nil && q.takeEntry(f, entry{message: q.last}) {
		q.last, q.line = nil, 0
	}
}

// takeEntry adds e's remaining lines to f, and reports whether f is still open
// for those of the next entry.
func (q *Queue) takeEntry(f *Frame, e entry) bool {
	for _, line := range e.message.lines[q.line:] {
		fits := len(f.Text)+len("\n"+`,"id":`)+len(e.id)+line.Size() <= cap(f.Text)
		if len(f.Text) > 0 {
			if !fits {
				f.More = true
				return false
			}
			f.Text = append(f.Text, '\n')
		}
		if f.Committed.IsZero() {
			f.Committed = e.message.Committed
		}
		q.line++
		if !fits {
			f.Text = line.AppendHead(f.Text, e.id)
			q.takeFragment(f, line.Tail())
			return false
		}
		f.Text = line.Append(f.Text, e.id)
	}
	return true
}

func (q *Queue) takeFragment(f *Frame, text []byte) {
	n := min(len(text), cap(f.Text)-len(f.Text))
	f.Text = append(f.Text, text[:n]...)
	f.Unended, f.More = n < len(text), true
	q.rest = nil
	if f.Unended {
		q.rest = text[n:]
	}
}
