package client

import (
	"context"
	"maps"
)

// Sync waits until every [Subscription] that is open now reflects all writes
// that were majority-committed before the call. It outlasts reconnects. It
// does not wait for Follow and Watch loops, which go at their own pace.
func (c *Client) Sync(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()

	// The gateway vouches only for subscriptions that are ready, so each must
	// be live from the request until the answer.
	behind := map[*Subscription]uint64{}
	for ch := range c.channels {
		if s, ok := ch.sink.(*Subscription); ok && !ch.request.Once {
			behind[s] = 0
		}
	}
	allLive := func() bool {
		for s := range behind {
			if !s.live && s.ch.err == nil {
				return false
			}
			behind[s] = s.flips
		}
		return true
	}

	delay := newBackoff()
	for {
		err := c.await(ctx, &c.syncChanged, func() bool { return c.state.Status == Closed || (c.link != nil && allLive()) })
		if err != nil {
			return err
		}
		if c.state.Status == Closed {
			return c.state.Err
		}
		answer, err := c.askSync(ctx)
		switch {
		case err != nil:
			return err
		case answer == nil:
		case answer.Type == "synced":
			maps.DeleteFunc(behind, func(s *Subscription, flips uint64) bool { return s.flips == flips || s.ch.err != nil })
			if len(behind) == 0 {
				return nil
			}
		case !answer.Retry:
			return answer.refusal()
		default:
			c.mu.Unlock()
			sleep(ctx, delay.NextBackOff())
			c.mu.Lock()
		}
	}
}

// askSync returns the gateway's answer, or nil if the connection ends first.
func (c *Client) askSync(ctx context.Context) (answer *message, err error) {
	l := c.link
	id := l.route(func(m *message) {
		answer = m
		c.syncChanged.fire()
	})
	defer delete(l.routes, id)
	l.send(request{Type: "sync", ID: id})
	err = c.await(ctx, &c.syncChanged, func() bool { return answer != nil || c.link != l })
	return answer, err
}
