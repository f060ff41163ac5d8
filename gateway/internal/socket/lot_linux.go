package socket

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// lot watches sockets that have nothing to read, so that they need no goroutine.
// It is safe for concurrent use.
type lot struct {
	file    *os.File // an epoll instance, which the runtime's own poller waits on
	epoll   int
	start   func() // starts the watcher, once there is something to watch
	watcher sync.WaitGroup

	mu     sync.Mutex
	parked map[int32]*Socket // by descriptor; nil once closed
}

func newLot() (*lot, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(epoll, true)
	l := &lot{file: os.NewFile(uintptr(epoll), "epoll"), epoll: epoll, parked: map[int32]*Socket{}}
	raw, rawErr := l.file.SyscallConn()
	if err := errors.Join(err, rawErr); err != nil {
		return nil, errors.Join(err, l.file.Close())
	}
	l.start = sync.OnceFunc(func() { l.watcher.Go(func() { l.watch(raw) }) })
	return l, nil
}

func (l *lot) watch(raw syscall.RawConn) {
	events := make([]unix.EpollEvent, 128)
	_ = raw.Read(func(uintptr) (done bool) { // fails once the file is closed
		for {
			n, err := unix.EpollWait(l.epoll, events, 0)
			if n <= 0 && !errors.Is(err, unix.EINTR) {
				return false
			}
			l.mu.Lock()
			for _, event := range events[:max(n, 0)] {
				l.release(event.Fd)
			}
			l.mu.Unlock()
		}
	})
}

// park has s.wait called on a new goroutine once s has input, or is evicted. It
// reports false if the caller must wait by itself.
func (l *lot) park(s *Socket) (parked bool) {
	raw := s.wire.direct.raw
	if raw == nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) { // fails only if the socket is closed
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.parked == nil || s.place.evicted {
			return
		}
		l.start()
		op := unix.EPOLL_CTL_ADD
		if s.place.known {
			op = unix.EPOLL_CTL_MOD
		}
		if unix.EpollCtl(l.epoll, op, int(fd), &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(fd)}) == nil {
			s.place, l.parked[int32(fd)], parked = place{fd: int32(fd), known: true}, s, true
		}
	})
	return parked
}

// evict ends s's stay, if it is parked, and refuses it from now on.
func (l *lot) evict(s *Socket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.place.evicted = true; l.parked[s.place.fd] == s {
		l.release(s.place.fd)
	}
}

// release may be called for an event of an earlier socket with the same descriptor.
// The present one then waits on a goroutine, which is only dearer. The caller has mu.
func (l *lot) release(fd int32) {
	if s := l.parked[fd]; s != nil {
		delete(l.parked, fd)
		go s.wait()
	}
}

// close leaves the sockets that are still parked to goroutines.
func (l *lot) close() {
	l.mu.Lock()
	for fd := range l.parked {
		l.release(fd)
	}
	l.parked = nil
	l.mu.Unlock()
	_ = l.file.Close() // fails only if already closed
	l.watcher.Wait()
}

// place is a Socket's state in a lot. It is guarded by lot.mu.
type place struct {
	fd      int32
	known   bool // to epoll, which forgets it when the socket is closed
	evicted bool
}
