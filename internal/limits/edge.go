package limits

import "time"

// Edge caps what one connection, user or address may do.
type Edge struct {
	Subscriptions int           `yaml:"subscriptions"` // on one connection
	MessageBytes  int           `yaml:"message_bytes"` // in one client message
	QueueBytes    int           `yaml:"queue_bytes"`   // waiting to be sent on one connection
	AuthTimeout   time.Duration `yaml:"auth_timeout"`  // from the handshake to the first auth
}

var defaultEdge = Edge{
	Subscriptions: 128,
	MessageBytes:  256 << 10,
	QueueBytes:    1 << 20,
	AuthTimeout:   10 * time.Second,
}
