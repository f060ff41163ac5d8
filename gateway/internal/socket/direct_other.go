//go:build !linux && !darwin

package socket

import "net"

// Every write goes through the backlog here, so that one was written says
// nothing about the peer.
const hasDirectWrite = false

// directWriter writes nothing: Go has no write that cannot block on Windows.
type directWriter struct{}

func (*directWriter) init(net.Conn) {}

func (*directWriter) write([]byte) (int, error) { return 0, nil }
