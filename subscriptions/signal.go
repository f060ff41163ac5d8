package subscriptions

import "context"

// signal wakes those who wait for something to change. It is guarded by Hub.mu,
// and costs nothing while nobody waits.
type signal struct{ waiters chan struct{} }

// next returns a channel that the next broadcast closes.
func (s *signal) next() <-chan struct{} {
	if s.waiters == nil {
		s.waiters = make(chan struct{})
	}
	return s.waiters
}

func (s *signal) broadcast() {
	if s.waiters != nil {
		close(s.waiters)
		s.waiters = nil
	}
}

// until calls check under mu until it returns nil, waiting in between on the
// signal that it returns. It never calls check once ctx has ended.
func (h *Hub) until(ctx context.Context, check func() *signal) error {
	for {
		var changed <-chan struct{}
		err := h.locked(ctx, func() error {
			if s := check(); s != nil {
				changed = s.next()
			}
			return nil
		})
		if changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// locked calls do under mu, unless ctx has ended. The context of a task or of a
// merged query is cancelled under mu, so do knows that it still owns that thing.
func (h *Hub) locked(ctx context.Context, do func() error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	return do()
}
