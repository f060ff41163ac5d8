package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/localstack"
)

// A mischief is what the proxy does to some of the published messages.
type mischief int32

const (
	behave mischief = iota
	lose
	repeat // at once, or later
	delay  // so that later ones overtake it
)

// A proxy stands between the gateways and every Redis server and sentinel.
type proxy struct {
	mischief atomic.Int32
	meddled  atomic.Int64 // messages
	dials    atomic.Int64

	ports   []*localstack.Port
	stop    context.CancelFunc
	running sync.WaitGroup
}

// start returns the URL for the gateways.
func (p *proxy) start(redis *localstack.Redis) (string, error) {
	var ctx context.Context
	ctx, p.stop = context.WithCancel(context.Background())
	nodes := slices.Concat(redis.Sentinels, redis.Nodes)
	var pairs []string
	for _, node := range nodes {
		port, err := localstack.ReservePort()
		if err != nil {
			return "", err
		}
		_, behind, _ := net.SplitHostPort(node.Addr)
		p.ports, pairs = append(p.ports, port), append(pairs, behind, port.String())
	}
	// Sentinels must name the proxy's ports. All have five digits, so lengths stay right.
	disguise := strings.NewReplacer(pairs...)
	query := url.Values{"master_name": {localstack.SentinelMaster}}
	for i, node := range nodes {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.ports[i].Addr())
		if err != nil {
			return "", err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		relay := p.meddle
		if i < len(redis.Sentinels) {
			query.Add("addr", p.ports[i].Addr())
			relay = func(client net.Conn, reply []byte) { _, _ = client.Write([]byte(disguise.Replace(string(reply)))) }
		}
		p.running.Go(func() { p.accept(ctx, listener, node.Addr, relay) })
	}
	first := query["addr"][0]
	query["addr"] = query["addr"][1:]
	return "redis://" + first + "?" + query.Encode(), nil
}

func (p *proxy) close() {
	p.stop()
	p.running.Wait()
	for _, port := range p.ports {
		port.Release()
	}
}

func (p *proxy) accept(ctx context.Context, listener net.Listener, addr string, relay func(net.Conn, []byte)) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		p.dials.Add(1)
		p.running.Go(func() {
			defer client.Close()
			server, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			if err != nil {
				return
			}
			defer context.AfterFunc(ctx, func() { _ = server.Close() })()
			p.running.Go(func() {
				defer server.Close()
				_, _ = io.Copy(server, client)
			})
			for replies := bufio.NewReader(server); ; {
				reply, err := appendValue(nil, replies)
				if err != nil {
					return
				}
				relay(client, reply)
			}
		})
	}
}

// meddle passes on one reply. A failed write shows as a failed read in the other direction.
func (p *proxy) meddle(client net.Conn, reply []byte) {
	m := mischief(p.mischief.Load())
	if m == behave || !bytes.HasPrefix(reply[1:], []byte("3\r\n$7\r\nmessage\r\n")) || rand.IntN(5) > 0 {
		_, _ = client.Write(reply)
		return
	}
	p.meddled.Add(1)
	if m == repeat {
		_, _ = client.Write(reply)
	}
	if m != lose {
		p.running.Go(func() {
			time.Sleep(rand.N(2*time.Second) >> rand.IntN(10))
			_, _ = client.Write(reply)
		})
	}
}

// appendValue appends one whole value of the Redis protocol, version 2 or 3.
func appendValue(dst []byte, r *bufio.Reader) ([]byte, error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return nil, err
	}
	dst = append(dst, line...)
	n, _ := strconv.Atoi(strings.TrimSpace(line[1:])) // only the types below have a length
	switch line[0] {
	case '$', '=', '!':
		if n >= 0 {
			body := make([]byte, n+len("\r\n"))
			_, err = io.ReadFull(r, body)
			dst = append(dst, body...)
		}
	case '%':
		n *= 2
		fallthrough
	case '*', '>', '~':
		for ; n > 0 && err == nil; n-- {
			dst, err = appendValue(dst, r)
		}
	}
	return dst, err
}
