package gateway

import (
	"bytes"
	"context"
	"io"
	"net"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidewire/tidewire/gateway/internal/socket"
	"github.com/tidewire/tidewire/internal/protocol"
)

// startOnLoopback returns a function that connects a bare TCP client, which
// adds next to nothing to the memory of the process.
func startOnLoopback(t testing.TB) (connect func(user string) (net.Conn, *idleSession)) {
	r := newRig(t, "")
	ln, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	r.run(ln)
	buf := make([]byte, 4096)
	return func(user string) (net.Conn, *idleSession) {
		client, err := new(net.Dialer).DialContext(context.Background(), "tcp", ln.Addr().String())
		must(t, err)
		t.Cleanup(func() { _ = client.Close() })
		auth := authMessage(t, user, day)
		header := []byte{0x81, 0x80 | 126, byte(len(auth) >> 8), byte(len(auth)), 0, 0, 0, 0}
		_, err = io.WriteString(client, "GET /v1/ws HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
			"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"+string(header)+auth)
		must(t, err)
		for n := 0; !bytes.HasSuffix(buf[:n], []byte("}}")); { // the end of authed
			more, err := client.Read(buf[n:])
			must(t, err)
			n += more
		}
		return client, <-r.sessions
	}
}

func TestDeliveryAllocatesNothing(t *testing.T) {
	connect := startOnLoopback(t)
	client, session := connect("u")
	id, m, buf := protocol.NewID("a"), progress("token"), make([]byte, 100)
	m.Committed = time.Now()
	n := testing.AllocsPerRun(200, func() {
		session.queue.Offer(id, m)
		_, err := client.Read(buf)
		must(t, err)
	})
	if n != 0 && runtime.GOOS != "windows" { // where each write takes a goroutine
		t.Errorf("%v allocations from Offer to the socket, want none", n)
	}
}

// BenchmarkIdleConnection reports the heap and stack of an authenticated
// connection that has answered a ping. The Hub's share is not in it.
func BenchmarkIdleConnection(b *testing.B) {
	const clients = 2000
	inUse := func() (heap, stack float64) {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc) / 1024, float64(m.StackInuse) / 1024
	}
	connect := startOnLoopback(b)
	heap, stack := inUse()
	for i := range clients {
		client, _ := connect(strconv.Itoa(i))
		_, err := client.Write([]byte{0x8A, 0x80, 0, 0, 0, 0})
		must(b, err)
	}
	var heapAfter, stackAfter float64
	for b.Loop() {
		heapAfter, stackAfter = inUse()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((heapAfter-heap)/clients, "heap-KiB/conn")
	b.ReportMetric((stackAfter-stack)/clients, "stack-KiB/conn")
}

// BenchmarkRoom times one message to ten clients, who read it, beside bare
// writes of as many bytes.
func BenchmarkRoom(b *testing.B) {
	const members = 10
	id, m := protocol.NewID("a"), progress(strings.Repeat("x", 250))
	buf := make([]byte, socket.HeaderBytes+m.Size()+len(`,"id":`)+len(id))
	measure := func(b *testing.B, join func() (client net.Conn, send func())) {
		clients, sends := make([]net.Conn, members), make([]func(), members)
		for i := range members {
			clients[i], sends[i] = join()
		}
		b.ReportAllocs()
		for b.Loop() {
			for _, send := range sends {
				send()
			}
			for _, client := range clients {
				if _, err := io.ReadFull(client, buf); err != nil {
					b.Fatal(err)
				}
			}
		}
	}
	b.Run("gateway", func(b *testing.B) {
		connect := startOnLoopback(b)
		measure(b, func() (net.Conn, func()) {
			client, session := connect("u")
			return client, func() { session.queue.Offer(id, m) }
		})
	})
	b.Run("raw socket", func(b *testing.B) {
		ln, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
		must(b, err)
		defer ln.Close()
		measure(b, func() (net.Conn, func()) {
			client, err := new(net.Dialer).DialContext(b.Context(), "tcp", ln.Addr().String())
			must(b, err)
			server, err := ln.Accept()
			must(b, err)
			b.Cleanup(func() { _, _ = client.Close(), server.Close() })
			return client, func() { _, _ = server.Write(buf) }
		})
	})
}
