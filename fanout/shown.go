package fanout

import (
	"slices"
	"sync"
	"time"
)

const maxShown = 16

// shown remembers the clock's readings that the stream has not passed. A snapshot at
// one of them can hold writes that no cursor has seen, and that a restore may undo.
//
// The last reading before a restore is the one that proves it. So a reading gives way
// to the next only if they are too close for a restore to have come between them. The
// zero value is empty, and safe for concurrent use.
type shown struct {
	mu       sync.Mutex
	readings []shownReading // oldest first
}

type shownReading struct {
	at    Position
	asked time.Time
	gap   time.Duration // from then until the next was answered
}

// add takes the reading that has just been answered, and the stream's position.
func (s *shown) add(at Position, asked time.Time, passed Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.readings); n > 0 {
		s.readings[n-1].gap = time.Since(s.readings[n-1].asked)
	}
	s.readings = slices.DeleteFunc(s.readings, func(r shownReading) bool {
		return r.at <= passed || r.at == at || r.gap <= handoverTime && r.at < at
	})
	if len(s.readings) == maxShown { // a restore is least likely to be in the shortest gap
		shortest := 0
		for i, r := range s.readings {
			if r.gap < s.readings[shortest].gap {
				shortest = i
			}
		}
		s.readings = slices.Delete(s.readings, shortest, shortest+1)
	}
	s.readings = append(s.readings, shownReading{at: at, asked: asked})
}

// after returns the readings that are past a position, oldest first.
func (s *shown) after(passed Position) (all []Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.readings {
		if r.at > passed {
			all = append(all, r.at)
		}
	}
	return all
}

func (s *shown) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readings = nil
}
