package merged

import (
	"container/list"
	"context"
	"sync"
)

// life ends the work for a query when that closes. A context could do so too, but would
// keep 500 bytes for each idle query. The zero life has not ended, and is safe for
// concurrent use.
type life struct {
	mu    sync.Mutex // no other lock of ours is taken under it
	ended bool
	work  *list.List // of context.CancelFunc; nil while there is none
}

// bind returns a context that also ends with l. The caller must call done, once.
func (l *life) bind(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		cancel()
	}
	if l.work == nil {
		l.work = list.New()
	}
	entry := l.work.PushBack(cancel)
	return ctx, func() {
		cancel()
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.work.Remove(entry); l.work.Len() == 0 {
			l.work = nil
		}
	}
}

func (l *life) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended = true; l.work == nil {
		return
	}
	for e := l.work.Front(); e != nil; e = e.Next() {
		e.Value.(context.CancelFunc)()
	}
}
