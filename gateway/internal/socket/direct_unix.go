//go:build linux || darwin

package socket

import (
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// unsentBytes bounds what the kernel holds for a peer that has stopped reading,
// which would otherwise grow to megabytes. It does not bound bytes in flight,
// so it costs a fast peer nothing.
const unsentBytes = 2 * MaxFrameBytes

// directWriter writes what the kernel takes without waiting. It is not safe for
// concurrent use.
type directWriter struct {
	raw syscall.RawConn // nil if the connection has no descriptor

	// The call and its operands are fields, so that a write allocates nothing.
	call func(fd uintptr) bool
	p    []byte
	n    int
	err  error
}

func (d *directWriter) init(conn net.Conn) {
	sc, ok := conn.(syscall.Conn)
	if !ok {
		return
	}
	raw, err := sc.SyscallConn()
	if err != nil {
		return
	}
	// The option only saves memory, so a kernel without it is no fault.
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
	})
	d.raw = raw
	d.call = func(fd uintptr) bool {
		d.n, d.err = unix.Write(int(fd), d.p)
		return true
	}
}

func (d *directWriter) works() bool { return d.raw != nil }

func (d *directWriter) write(p []byte) (int, error) {
	if !d.works() {
		return 0, nil
	}
	d.p = p
	err := d.raw.Write(d.call)
	d.p = nil
	switch {
	case err != nil:
		return 0, err
	case d.err == nil:
		return d.n, nil
	case errors.Is(d.err, unix.EAGAIN), errors.Is(d.err, unix.EINTR):
		return 0, nil
	default:
		return 0, os.NewSyscallError("write", d.err)
	}
}
