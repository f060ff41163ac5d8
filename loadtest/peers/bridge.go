package main

import (
	"context"
	"net/http"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// A broadcaster serves clients from one shared change stream.
type broadcaster interface {
	http.Handler
	publish(room string, doc bson.Raw) error
	// flush is called at the end of each of MongoDB's replies.
	flush()
}

// watch asks for both images, so that every contender reads the same events.
func watch(ctx context.Context, c *mongo.Collection, pipeline []bson.M) (*mongo.ChangeStream, error) {
	return c.Watch(ctx, pipeline, options.ChangeStream().SetFullDocument(options.WhenAvailable).SetFullDocumentBeforeChange(options.WhenAvailable))
}

func bridge(ctx context.Context, stream *mongo.ChangeStream, b broadcaster) error {
	for stream.Next(ctx) {
		if doc, ok := stream.Current.Lookup("fullDocument").DocumentOK(); ok {
			if err := b.publish(strconv.FormatInt(doc.Lookup("room").AsInt64(), 10), doc); err != nil {
				return err
			}
		}
		if stream.RemainingBatchLength() == 0 {
			b.flush()
		}
	}
	return stream.Err()
}
