package client

var RefreshAfter = refreshAfter

// Backlog describes what waits for the client's Follow and Watch loops.
func (c *Client) Backlog() (inMemory int, spooled int64, paused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ch := range c.channels {
		if in, ok := ch.sink.(*inbox); ok {
			for _, item := range in.queue {
				if item.message != nil {
					inMemory += item.size
				}
			}
			spooled += in.spool.size
			paused = paused || (ch.id == "" && in.full())
		}
	}
	return inMemory, spooled, paused
}
