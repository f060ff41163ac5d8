//go:build !linux

package crowd

import "net"

type poller struct{}

func (*shard) start() error { return nil }

func (*shard) stop() {}

func (s *shard) adopt(c *client, conn net.Conn) error {
	s.readAlone(c, conn)
	return nil
}
