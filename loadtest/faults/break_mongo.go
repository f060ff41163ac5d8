package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tidewire/tidewire/internal/localstack"
	"github.com/tidewire/tidewire/loadtest/internal/history"
)

// onPrimary calls do once all three nodes are in their roles.
func (t turn) onPrimary(ctx context.Context, do func(primary *localstack.Node, secondaries []*localstack.Node) error) error {
	var primary *localstack.Node
	var secondaries []*localstack.Node
	err := eventually(ctx, "a primary and two secondaries", func(ctx context.Context) error {
		primary, secondaries = nil, nil
		for _, node := range t.mongo.Nodes {
			var role struct {
				Primary   bool `bson:"isWritablePrimary"`
				Secondary bool
			}
			switch err := t.direct[node].Database("admin").RunCommand(ctx, doc("hello", 1)).Decode(&role); {
			case err != nil:
				return err
			case role.Primary:
				primary = node
			case role.Secondary:
				secondaries = append(secondaries, node)
			}
		}
		if primary == nil || len(secondaries) != 2 {
			return fmt.Errorf("%d secondaries", len(secondaries))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return do(primary, secondaries)
}

func (t turn) stepDown(ctx context.Context) error {
	return t.onPrimary(ctx, func(primary *localstack.Node, _ []*localstack.Node) error {
		err := t.direct[primary].Database("admin").RunCommand(ctx, doc("replSetStepDown", 5, "secondaryCatchUpPeriodSecs", 2, "force", true)).Err()
		if failure, ok := errors.AsType[mongo.ServerError](err); err != nil && (!ok || !failure.HasErrorCode(10107)) { // NotWritablePrimary
			return err
		}
		return t.endure(ctx)
	})
}

func (t turn) killPrimary(ctx context.Context) error {
	return t.onPrimary(ctx, func(primary *localstack.Node, _ []*localstack.Node) error {
		primary.Kill()
		return errors.Join(t.endure(ctx), primary.Restart(ctx), t.relax(ctx, primary))
	})
}

func (t turn) freezePrimary(ctx context.Context) error {
	return t.onPrimary(ctx, func(primary *localstack.Node, _ []*localstack.Node) error {
		return whilePaused(func() error { return t.endure(ctx) }, primary.Process)
	})
}

func (t turn) freezeMongo(ctx context.Context) error { return t.stall(ctx, t.mongo.Nodes) }

func (t turn) loseMajority(ctx context.Context) error {
	return t.onPrimary(ctx, func(_ *localstack.Node, secondaries []*localstack.Node) error { return t.stall(ctx, secondaries) })
}

// stall freezes nodes that MongoDB cannot do without. If that is the only fault, each
// witness must be told so, and keep its connection until delivery goes on.
func (t turn) stall(ctx context.Context, nodes []*localstack.Node) error {
	err := whilePaused(func() error {
		if !t.alone {
			sleep(ctx, t.between(time.Second, 7*time.Second))
			return nil
		}
		began := time.Now()
		defer func() { t.report.measure("until clients are told stale: "+t.name, time.Since(began)) }()
		return eventually(ctx, "clients to be told stale", func(context.Context) error {
			if i := slices.IndexFunc(t.witnesses(), func(w *client) bool { return !w.watched().stale }); i >= 0 {
				return fmt.Errorf("%s is not", t.clients[i].name)
			}
			return nil
		})
	}, processesOf(nodes...)...)
	if err != nil || !t.alone {
		return err
	}
	return t.endure(ctx)
}

// rollback has the primary acknowledge writes that no secondary gets, and then replaces it.
// The true history lacks them, so the checker catches any that is delivered.
func (t turn) rollback(ctx context.Context) error {
	return t.onPrimary(ctx, func(primary *localstack.Node, secondaries []*localstack.Node) error {
		fetching := func(failpoint string) error {
			return inParallel(secondaries, func(node *localstack.Node) error {
				return t.command(ctx, node, "configureFailPoint", "stopReplProducer", "mode", failpoint)
			})
		}
		if err := fetching("alwaysOn"); err != nil {
			return err
		}
		doomed := t.direct[primary].Database(database).Collection(items.name, options.Collection().SetWriteConcern(writeconcern.W1()))
		var stamps []int64
		for range 5 {
			sleep(ctx, 200*time.Millisecond)
			attempt, cancel := context.WithTimeout(ctx, time.Second)
			fields := t.writers.fields(t.rng, items)
			if _, err := doomed.ReplaceOne(attempt, doc("_id", 1+t.rng.Int64N(items.ids)), fields, options.Replace().SetUpsert(true)); err == nil {
				stamps = append(stamps, stampOf(fields))
			}
			cancel()
		}
		err := whilePaused(func() error {
			if err := fetching("off"); err != nil {
				return err
			}
			_, err := t.oracle.catchUp(ctx)
			return err
		}, primary.Process)
		committed := t.truth.Stamps()
		t.report.count("acknowledged writes rolled back", len(slices.DeleteFunc(stamps, func(stamp int64) bool { return committed[stamp] })))
		return err
	})
}

// killCursors kills all of the gateways' cursors, several times.
func (t turn) killCursors(ctx context.Context) error {
	admin := t.db.Load().Client().Database("admin")
	for range 3 {
		err := eventually(ctx, "a cursor to kill", func(ctx context.Context) error {
			cursor, err := admin.Aggregate(ctx, bson.A{
				doc("$currentOp", doc("idleCursors", true)),
				doc("$match", doc("cursor.originatingCommand.comment", doc("$regex", "^tidewire"))),
			})
			if err != nil {
				return err
			}
			var found []struct {
				NS     string
				Cursor struct {
					ID int64 `bson:"cursorId"`
				}
			}
			if err := cursor.All(ctx, &found); err != nil || len(found) == 0 {
				return errors.Join(errors.New("found none"), err)
			}
			for _, op := range found {
				db, collection, _ := strings.Cut(op.NS, ".")
				err = errors.Join(err, admin.Client().Database(db).RunCommand(ctx, doc("killCursors", collection, "cursors", bson.A{op.Cursor.ID})).Err())
			}
			t.report.count("cursors killed", len(found))
			return err
		})
		if err != nil {
			return err
		}
		sleep(ctx, t.between(0, 500*time.Millisecond))
	}
	return t.endure(ctx)
}

func (t turn) rollPastClients(ctx context.Context) error {
	return t.whileAway(func() error { return t.rollOplog(ctx) })
}

func (t turn) rollPastGateway(ctx context.Context) error {
	return whilePaused(func() error { return t.rollOplog(ctx) }, pick(t.rng, t.gateways).Process)
}

// rollOplog lets some writes happen, and then pushes them out of every node's oplog.
// The writers wait meanwhile, so that the oracle cannot lose any.
func (t turn) rollOplog(ctx context.Context) error {
	// A gateway that was paused learns of the loss only after it has woken, and perhaps served a snapshot.
	end := t.truth.Excuse("history_lost", "images_missing", "access_changed")
	t.onSettled = func() { end(history.After(time.Now())) }
	sleep(ctx, time.Second)
	t.writers.gate.Lock()
	defer t.writers.gate.Unlock()
	last, err := t.oracle.catchUp(ctx)
	if err != nil {
		return err
	}
	t.oracle.quiet.Store(true)
	defer t.oracle.quiet.Store(false)

	retain := func(hours float64) error {
		return inParallel(t.mongo.Nodes, func(node *localstack.Node) error {
			return t.command(ctx, node, "replSetResizeOplog", 1, "minRetentionHours", hours)
		})
	}
	if err := retain(0); err != nil {
		return err
	}
	// Each filler waits for all nodes, so that none falls off the others' oplogs.
	filler := t.db.Load().Client().Database("filler").Collection("filler", options.Collection().SetWriteConcern(&writeconcern.WriteConcern{W: 3}))
	err = eventually(ctx, "the oplog to roll over", func(ctx context.Context) error {
		if _, err := filler.InsertOne(ctx, doc("pad", make([]byte, 512<<10))); err != nil {
			return err
		}
		return inParallel(t.mongo.Nodes, func(node *localstack.Node) error {
			var oldest struct{ TS bson.Timestamp }
			err := errors.Join(
				t.command(ctx, node, "fsync", 1), // the oplog is cut only behind a checkpoint
				t.direct[node].Database("local").Collection("oplog.rs").FindOne(ctx, doc(), options.FindOne().SetProjection(doc("ts", 1))).Decode(&oldest))
			if err == nil && position(oldest.TS) <= last {
				return fmt.Errorf("it starts at %v on %s", position(oldest.TS), node.Addr)
			}
			return err
		})
	})
	if err := errors.Join(err, retain(1)); err != nil {
		return err
	}
	_, err = t.oracle.catchUp(ctx)
	return err
}
