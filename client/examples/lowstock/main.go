// Lowstock prints an alert whenever an update sets an item's quantity to 10 or
// less. The gateway does the filtering, so no other event crosses the network.
//
//	TIDEWIRE_JWT=... go run ./client/examples/lowstock -url ws://127.0.0.1:8080
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidewire/tidewire/client"
)

func main() {
	url := flag.String("url", "ws://127.0.0.1:8080", "the gateway")
	flag.Parse()
	c, err := client.New(client.Options{
		URLs: []string{*url},
		JWT:  func(context.Context) (string, error) { return os.Getenv("TIDEWIRE_JWT"), nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(alert(context.Background(), c, os.Stdout))
}

func alert(ctx context.Context, c *client.Client, out io.Writer) error {
	feed := client.Feed{
		Collection:   "inventory",
		FullDocument: "updateLookup",
		Pipeline: bson.A{
			bson.M{"$match": bson.M{"updateDescription.updatedFields.quantity": bson.M{"$lte": 10}}},
		},
	}
	started := false
	for batch, err := range c.Watch(ctx, feed, "") {
		if err != nil {
			return err
		}
		if !started {
			started = true
			fmt.Fprintln(out, "watching the inventory")
		}
		for _, raw := range batch.Events {
			var event struct {
				Item struct {
					Name     string
					Quantity float64
				} `bson:"fullDocument"`
			}
			if err := raw.Decode(&event); err != nil {
				return err
			}
			fmt.Fprintf(out, "low stock: %q, %v left\n", event.Item.Name, event.Item.Quantity)
		}
	}
	return nil
}
