package webdemo

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tidewire/tidewire/internal/localstack"
)

// Bounds the wait for a MongoDB that does not answer.
const mongoTimeout = 15 * time.Second

// servers are the demo's MongoDB and Redis, started or borrowed.
type servers struct {
	mongoURI, redisURL string
	db                 *mongo.Database
	undo               []func()
}

func startServers(ctx context.Context, o Options) (*servers, error) {
	s := &servers{mongoURI: o.MongoURI, redisURL: o.RedisURL}
	err := s.startMongo(ctx, o)
	if err == nil {
		err = s.startRedis(ctx, o)
	}
	if err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

func (s *servers) startMongo(ctx context.Context, o Options) error {
	name, borrowed := "tidewire_demo", o.MongoURI != ""
	if borrowed {
		// A name that nobody else has, since the database is dropped at the end.
		name += "_" + strings.ToLower(rand.Text()[:10])
	} else {
		fmt.Fprintln(o.Progress, "Starting MongoDB...")
		started, err := localstack.StartMongo(ctx, localstack.MongoOptions{Progress: o.Progress})
		if err != nil {
			return err
		}
		s.mongoURI, s.undo = started.URI, append(s.undo, started.Stop)
	}

	// Majority writes reach subscribers soonest, and are the ones that sync waits for.
	client, err := mongo.Connect(options.Client().SetServerSelectionTimeout(mongoTimeout).
		ApplyURI(s.mongoURI).SetWriteConcern(writeconcern.Majority()))
	if err != nil {
		return fmt.Errorf("read --mongo-uri: %w", err)
	}
	s.undoWith(ctx, o, "disconnect from MongoDB", client.Disconnect)
	if err := client.Ping(ctx, nil); err != nil {
		return fmt.Errorf("reach MongoDB: %w; check --mongo-uri, or leave it out", err)
	}
	s.db = client.Database(name)
	if borrowed {
		s.undoWith(ctx, o, "drop the database "+name, s.db.Drop)
	}
	return nil
}

func (s *servers) startRedis(ctx context.Context, o Options) error {
	if o.RedisURL != "" {
		return nil
	}
	fmt.Fprintln(o.Progress, "Starting Redis...")
	started, err := localstack.StartRedis(ctx, localstack.RedisOptions{Progress: o.Progress})
	if err != nil {
		return err
	}
	s.redisURL, s.undo = started.URL, append(s.undo, started.Stop)
	return nil
}

// undoWith adds a step to stop, which runs after ctx has ended.
func (s *servers) undoWith(ctx context.Context, o Options, what string, step func(context.Context) error) {
	s.undo = append(s.undo, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), mongoTimeout)
		defer cancel()
		if err := step(ctx); err != nil {
			o.Log.Warn("could not "+what, "error", err)
		}
	})
}

func (s *servers) stop() {
	for _, step := range slices.Backward(s.undo) {
		step()
	}
}
