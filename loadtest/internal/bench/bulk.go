package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const sentByMongo = "MiB from mongod"

// bulk runs a chat room beside large writes to another subscribed collection, which match no query.
func (b *bench) bulk() scenario {
	room := load{clients: b.n(50), rooms: 1, rate: 100, windows: 2}
	inserts := func(count, bodyBytes int) func(context.Context, *mongo.Collection) error {
		return func(ctx context.Context, c *mongo.Collection) error { return insertTexts(ctx, c, count, bodyBytes) }
	}
	increments := func(ctx context.Context, c *mongo.Collection) error {
		noise := make([]byte, 500_000) // which does not compress, but for its second copy
		rand.Read(noise)
		_, err := c.UpdateByID(ctx, 0, bson.M{"$set": bson.M{"body": noise}})
		for i := 0; i < b.n(150) && err == nil; i++ {
			_, err = c.UpdateByID(ctx, 0, bson.M{"$inc": bson.M{"views": 1}})
		}
		return err
	}
	var cases []variant
	for _, l := range []costlyLoad{
		{name: "large-updates", stored: 1, write: increments},
		{name: "import", write: inserts(b.n(50_000), 200)},
		{name: "huge-document", write: inserts(1, b.n(16_000_000))},
	} {
		l.connections, l.each, l.query = 1, 1, func(int) string { return `"filter":{"score":-1}` }
		cases = append(cases, ours(l.name, room).burdenedBy(l))
	}
	compressed := cases[0]
	compressed.name, compressed.Zstd = compressed.name+", zstd", true
	return scenario{
		name: "bulk", title: fmt.Sprintf("A chat room of %d at %d writes/s, beside bulk writes that nobody wants", room.clients, room.rate),
		cases: append(cases, compressed), measure: chatBesideBulk, local: true,
	}
}

func chatBesideBulk(ctx context.Context, t *trial) error {
	before, err := t.rig.MongoBytesOut(ctx)
	if err := errors.Join(err, chatBesideLoads(ctx, t)); err != nil {
		return err
	}
	after, err := t.rig.MongoBytesOut(ctx)
	t.add(sentByMongo, float64(after-before)/(1<<20))
	return err
}
