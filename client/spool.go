package client

import (
	"bytes"
	"os"
)

// spool holds chunks of a snapshot in a temporary file, which exists only
// while a chunk is waiting. Chunks are taken in the order of writing.
type spool struct {
	file   *os.File
	linked bool // the file still has a name
	size   int64
}

type extent struct{ start, end int64 }

func (s *spool) write(docs []Value) (extent, error) {
	if s.file == nil {
		file, err := os.CreateTemp("", "tidewire-snapshot-")
		if err != nil {
			return extent{}, err
		}
		// A file without a name cannot outlive a crash. Windows insists on one.
		s.file, s.linked = file, os.Remove(file.Name()) != nil
	}
	var lines []byte
	for _, doc := range docs {
		lines = append(append(lines, doc...), '\n')
	}
	n, err := s.file.Write(lines)
	at := extent{s.size, s.size + int64(n)}
	s.size = at.end
	return at, err
}

func (s *spool) take(at extent) ([]Value, error) {
	lines := make([]byte, at.end-at.start)
	if _, err := s.file.ReadAt(lines, at.start); err != nil {
		return nil, err
	}
	if at.end == s.size {
		s.discard()
	}
	var docs []Value
	for line := range bytes.Lines(lines) {
		docs = append(docs, bytes.Clone(line[:len(line)-1]))
	}
	return docs, nil
}

func (s *spool) discard() {
	if s.file != nil {
		_ = s.file.Close() // Nothing in it is wanted any more.
	}
	if s.linked {
		_ = os.Remove(s.file.Name())
	}
	*s = spool{}
}
