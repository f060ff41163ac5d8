package main

import (
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidewire/tidewire/internal/protocol"
)

// envelope is as long as Tidewire's around one change.
const (
	envelopeHead = `{"type":"changes","id":"0","token":"0123456789012345678901234567890123","changes":[{"op":"add","doc":`
	envelopeTail = `}]}`
)

// sockets is the floor. It frames what one reply holds for a room once, and writes that to each
// of the room's sockets from the stream's own goroutine. It has no queues, and never reads.
type sockets struct {
	stampsOnly bool // the bare reader: it sends just enough for a client to time the change

	mu      sync.Mutex
	rooms   map[string]*room
	pending []*room
	message []byte
}

type room struct {
	members []net.Conn
	frames  []byte
}

func newSockets(stampsOnly bool) *sockets {
	return &sockets{stampsOnly: stampsOnly, rooms: map[string]*room{}}
}

func (s *sockets) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	name := r.FormValue("room")
	if s.rooms[name] == nil {
		s.rooms[name] = &room{}
	}
	s.rooms[name].members = append(s.rooms[name].members, conn)
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n"+string(appendFrame(nil, []byte(ready))))
}

func (s *sockets) publish(name string, doc bson.Raw) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.rooms[name]
	if r == nil {
		return nil
	}
	if len(r.frames) == 0 {
		s.pending = append(s.pending, r)
	}
	if s.stampsOnly {
		s.message = append(s.message[:0], doc.Lookup("at").StringValue()...)
	} else {
		s.message = append(protocol.AppendJSON(append(s.message[:0], envelopeHead...), doc), envelopeTail...)
	}
	r.frames = appendFrame(r.frames, s.message)
	return nil
}

func (s *sockets) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.pending {
		for _, conn := range r.members {
			_, _ = conn.Write(r.frames) // a client that misses it reports that
		}
		r.frames = r.frames[:0]
	}
	s.pending = s.pending[:0]
}

// appendFrame appends a text frame of less than 64 KiB.
func appendFrame(dst, payload []byte) []byte {
	const finalText, length16 = 0x81, 126
	if len(payload) < length16 {
		return append(append(dst, finalText, byte(len(payload))), payload...)
	}
	return append(binary.BigEndian.AppendUint16(append(dst, finalText, length16), uint16(len(payload))), payload...)
}
