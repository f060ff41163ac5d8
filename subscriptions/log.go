package subscriptions

import (
	"slices"
	"time"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/outbox"
	"github.com/tidewire/tidewire/internal/protocol"
)

// messageLog is the last messages of a stateful query, for members that are a
// little behind. Entries are numbered from one.
type messageLog struct {
	entries []logEntry
	first   uint64 // the number of entries[0]
	settled int    // how many entries have their lines; the rest are pending
	bytes   int    // of those
}

type logEntry struct {
	message *outbox.Message
	at      fanout.Position
	before  rowsDigest // of the rows that it applies to
	size    int
}

func (l *messageLog) next() uint64         { return l.first + uint64(len(l.entries)) }
func (l *messageLog) firstPending() uint64 { return l.first + uint64(l.settled) }

func (l *messageLog) append(at fanout.Position, m *outbox.Message) {
	l.entries = append(l.entries, logEntry{message: m, at: at})
}

// settle records what the first pending entry came to.
func (l *messageLog) settle(before rowsDigest, lines []protocol.Line) {
	const overhead = 192
	e := &l.entries[l.settled]
	e.before, e.size = before, overhead
	for _, line := range lines {
		e.size += line.Size()
	}
	l.settled++
	l.bytes += e.size
}

// trim drops the oldest entries until those that are settled fit, or one is left.
func (l *messageLog) trim(maxBytes int) {
	for l.settled > 1 && l.bytes > maxBytes {
		l.dropFirst()
	}
}

func (l *messageLog) expire(now fanout.Position, maxAge time.Duration) {
	for l.settled > 0 && now.Sub(l.entries[0].at) > maxAge {
		l.dropFirst()
	}
}

func (l *messageLog) dropFirst() {
	l.bytes -= l.entries[0].size
	l.entries[0], l.entries = logEntry{}, l.entries[1:]
	l.first++
	l.settled--
	if len(l.entries) == 0 {
		l.entries = nil
	}
}

// since returns the messages from an entry on, if the log still has them.
func (l *messageLog) since(entry uint64) (messages []*outbox.Message, ok bool) {
	if entry < l.first {
		return nil, false
	}
	for _, e := range l.entries[entry-l.first:] {
		messages = append(messages, e.message)
	}
	return messages, true
}

// find returns the last entry after m that applies to m's rows, or zero.
func (l *messageLog) find(m mark) uint64 {
	for i, e := range slices.Backward(l.entries[:l.settled]) {
		if e.at > m.at && e.before == m.rows {
			return l.first + uint64(i)
		}
	}
	return 0
}
