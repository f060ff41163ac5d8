// Schemahistory records a database's schema events in a file, and answers
// questions about the past from it.
//
//	TIDEWIRE_JWT=... go run ./client/examples/schemahistory -url ws://127.0.0.1:8080
//	go run ./client/examples/schemahistory -at 2026-01-31T12:00:00Z
//	go run ./client/examples/schemahistory -names orders
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/tidewire/tidewire/client"
)

func main() {
	url := flag.String("url", "ws://127.0.0.1:8080", "the gateway")
	file := flag.String("file", "schema-history.json", "the record")
	names := flag.String("names", "", "print this collection's earlier names, the latest first")
	var at time.Time
	flag.TextVar(&at, "at", at, "print the collections that existed at this `time`")
	flag.Parse()

	h, err := load(*file)
	if err != nil {
		log.Fatal(err)
	}
	switch {
	case *names != "":
		fmt.Printf("%q\n", h.earlierNames(*names))
	case !at.IsZero():
		fmt.Printf("%q\n", h.collectionsAt(at))
	default:
		c, err := client.New(client.Options{
			URLs: []string{*url},
			JWT:  func(context.Context) (string, error) { return os.Getenv("TIDEWIRE_JWT"), nil },
		})
		if err != nil {
			log.Fatal(err)
		}
		log.Fatal(h.record(context.Background(), c, *file))
	}
}

// record appends to h for ever. The events and their token are saved together,
// so a restart neither misses nor repeats one.
func (h *history) record(ctx context.Context, c *client.Client, file string) error {
	for batch, err := range c.Watch(ctx, client.Feed{ShowExpandedEvents: true}, h.Token) {
		if err != nil {
			return err
		}
		for _, raw := range batch.Events {
			var e struct {
				OperationType string    `bson:"operationType"`
				WallTime      time.Time `bson:"wallTime"`
				NS, To        struct{ Coll string }
			}
			if err := raw.Decode(&e); err != nil {
				return err
			}
			log.Printf("%s %q", e.OperationType, e.NS.Coll)
			h.Events = append(h.Events, event{At: e.WallTime, Op: e.OperationType, Name: e.NS.Coll, To: e.To.Coll})
		}
		h.Token = batch.Token
		if err := h.save(file); err != nil {
			return err
		}
	}
	return nil
}
