package fanout

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// wireVersion is part of every Redis name, so instances that could not read each
// other's messages never meet. During such an upgrade each side has a leader.
const wireVersion = "v1"

// message is what instances tell each other through Redis, as BSON. Exactly one
// field beside Sender is set. Any of them may be lost, repeated or late.
type message struct {
	Sender string `bson:"sender"` // an instance's id, new at every start

	Hello  uint64     `bson:"hello,omitempty"`  // to all: the version of the sender's keys
	Resend bool       `bson:"resend,omitempty"` // from a leader: send me all your keys, and their updates
	Keys   *keyUpdate `bson:"keys,omitempty"`   // to a leader
	Batch  *wireBatch `bson:"batch,omitempty"`  // from a leader
}

// wireBatch claims: these are all commits in (From, To] that hit version Version
// of the receiver's keys. The claim holds whoever makes it and whenever it
// arrives, which is why the lease needs no fencing.
type wireBatch struct {
	From    Position     `bson:"from"`
	To      Position     `bson:"to"`
	Version uint64       `bson:"version"`
	Commits []wireCommit `bson:"commits,omitempty"`
}

type wireCommit struct {
	At     Position   `bson:"at"`
	Events []bson.Raw `bson:"events"`
}

// claim is a wireBatch with its events parsed.
type claim struct {
	Batch
	from    Position
	version uint64
	size    int
}

func (w *wireBatch) parse() (claim, error) {
	c := claim{Batch: Batch{To: w.To}, from: w.From, version: w.Version, size: 128}
	for _, wc := range w.Commits {
		commit := &Commit{At: wc.At, Changes: make([]*Change, len(wc.Events))}
		for i, event := range wc.Events {
			var err error
			if commit.Changes[i], err = parseChange(event); err != nil {
				return claim{}, fmt.Errorf("batch (%v, %v]: %w", w.From, w.To, err)
			}
		}
		c.Commits = append(c.Commits, commit)
		c.size += commit.Size()
	}
	return c, nil
}
