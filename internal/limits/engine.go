package limits

import "time"

// Engine caps the state and the MongoDB work behind subscriptions.
type Engine struct {
	Queries        int           `yaml:"queries"`         // merged queries on one instance
	WindowRows     int           `yaml:"window_rows"`     // the largest limit, and rows in a sorted live query
	Groups         int           `yaml:"groups"`          // groups in one query
	StateBytes     int           `yaml:"state_bytes"`     // held by one window, group or throttle
	Reads          int           `yaml:"reads"`           // concurrent reads against MongoDB
	SnapshotTime   time.Duration `yaml:"snapshot_time"`   // MongoDB's time on one snapshot or refill
	ReplayTime     time.Duration `yaml:"replay_time"`     // a query's wait for catch-up, before it takes a snapshot
	CatchUpCursors int           `yaml:"catchup_cursors"` // on one instance
	HistoryBytes   int           `yaml:"history_bytes"`   // recent changes kept for resumes
	CommitBytes    int           `yaml:"commit_bytes"`    // change events in one transaction
}

var defaultEngine = Engine{
	Queries:        200_000,
	WindowRows:     10_000,
	Groups:         10_000,
	StateBytes:     64 << 20,
	Reads:          16,
	SnapshotTime:   30 * time.Second,
	ReplayTime:     30 * time.Second,
	CatchUpCursors: 3,
	HistoryBytes:   64 << 20,
	CommitBytes:    256 << 20,
}
