package crowd

import (
	"errors"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A poller reads many sockets on one thread. That takes one system call for each arrival, where
// a goroutine for each socket takes two and a trip through the scheduler.
type poller struct {
	epoll    int
	clients  map[int32]*client // by descriptor; guarded by shard.mu
	stopping atomic.Bool
	stopped  chan struct{}
}

func (s *shard) start() error {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	s.poller = &poller{epoll: epoll, clients: map[int32]*client{}, stopped: make(chan struct{})}
	go s.poll()
	return nil
}

func (s *shard) stop() {
	s.poller.stopping.Store(true)
	<-s.poller.stopped
	_ = unix.Close(s.poller.epoll)
}

// adopt takes the socket away from the runtime, whose own poller would wake for it too.
func (s *shard) adopt(c *client, conn net.Conn) error {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		s.readAlone(c, conn)
		return nil
	}
	defer tcp.Close()
	raw, err := tcp.SyscallConn()
	if err != nil {
		return err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(old uintptr) { fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		return err
	}
	s.mu.Lock()
	c.socket, s.poller.clients[int32(fd)] = descriptor(fd), c
	s.mu.Unlock()
	return unix.EpollCtl(s.poller.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
}

func (s *shard) poll() {
	const stopCheckMillis = 20
	p := s.poller
	defer close(p.stopped)
	events, buf := make([]unix.EpollEvent, 256), make([]byte, 256<<10)
	for !p.stopping.Load() {
		ready, err := unix.EpollWait(p.epoll, events, stopCheckMillis)
		if err != nil {
			continue // a signal
		}
		began := time.Now()
		s.mu.Lock()
		for _, event := range events[:ready] {
			switch n, err := unix.Read(int(event.Fd), buf); {
			case n > 0:
				s.now = Now()
				p.clients[event.Fd].scan(buf[:n])
			case !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR):
				_ = unix.EpollCtl(p.epoll, unix.EPOLL_CTL_DEL, int(event.Fd), nil) // what it misses shows in its tally
			}
		}
		s.busy += time.Since(began)
		s.mu.Unlock()
	}
}

type descriptor int

func (d descriptor) Write(p []byte) (int, error) { return unix.Write(int(d), p) }

func (d descriptor) Close() error { return unix.Close(int(d)) }
