package limits

import "time"

// Edge caps what one connection, user or address may do.
type Edge struct {
	Connections           int           `yaml:"connections"`             // on one instance
	ConnectionsPerUser    int           `yaml:"connections_per_user"`    // with one sub, on one instance
	ConnectionsPerAddress int           `yaml:"connections_per_address"` // on one instance; 0 is no cap
	Subscriptions         int           `yaml:"subscriptions"`           // on one connection
	MessageBytes          int           `yaml:"message_bytes"`           // in one client message
	MessageRate           int           `yaml:"message_rate"`            // client messages a second; a faster client is slowed
	SubscribeRate         int           `yaml:"subscribe_rate"`          // the same for those that make work for MongoDB
	QueueBytes            int           `yaml:"queue_bytes"`             // waiting to be sent on one connection
	HandshakeTimeout      time.Duration `yaml:"handshake_timeout"`       // for TLS, and for a request's headers
	AuthTimeout           time.Duration `yaml:"auth_timeout"`            // from the handshake to the first auth
	PingInterval          time.Duration `yaml:"ping_interval"`           // between WebSocket pings
	PeerTimeout           time.Duration `yaml:"peer_timeout"`            // for a client to answer a ping or read on
	DrainTime             time.Duration `yaml:"drain_time"`              // over which a stopping instance closes its clients
}

var defaultEdge = Edge{
	Connections:        100_000,
	ConnectionsPerUser: 1000,
	Subscriptions:      128,
	MessageBytes:       256 << 10,
	MessageRate:        1000,
	SubscribeRate:      250,
	QueueBytes:         1 << 20,
	HandshakeTimeout:   10 * time.Second,
	AuthTimeout:        10 * time.Second,
	PingInterval:       25 * time.Second, // under the 30 s after which some proxies drop an idle connection
	PeerTimeout:        2 * time.Minute,
	DrainTime:          5 * time.Second,
}
