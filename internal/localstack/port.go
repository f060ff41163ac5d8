package localstack

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// These ports lie below every system's ephemeral range, so that neither an outgoing
// connection nor a listener on port 0 can take one while its server is down.
const (
	firstPort = 20000
	portCount = 10000
)

// A Port is a free loopback TCP port that no other caller of ReservePort gets, in any process.
type Port struct {
	number int
	// The UDP port of the same number is the lock. The system frees it if this process dies.
	lock *net.UDPConn
}

// ReservePort finds a free port and holds it until Release.
func ReservePort() (*Port, error) {
	var err error
	for range 200 {
		var port *Port
		if port, err = reservePort(firstPort + rand.IntN(portCount)); err == nil {
			return port, nil
		}
	}
	return nil, fmt.Errorf("find a free loopback port: %w", err)
}

func reservePort(number int) (*Port, error) {
	ip := net.ParseIP(loopback)
	lock, err := net.ListenUDP("udp", &net.UDPAddr{IP: ip, Port: number})
	if err != nil {
		return nil, err
	}
	probe, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ip, Port: number})
	if err != nil {
		_ = lock.Close()
		return nil, err
	}
	_ = probe.Close()
	return &Port{number: number, lock: lock}, nil
}

// String returns the port's number.
func (p *Port) String() string { return strconv.Itoa(p.number) }

// Addr returns the host and port.
func (p *Port) Addr() string { return net.JoinHostPort(loopback, p.String()) }

// Release lets others have the port.
func (p *Port) Release() { _ = p.lock.Close() }

func listening(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
