package api

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// identifier is the form of the ids and keys that a caller may choose.
var identifier = regexp.MustCompile(`^[\w-]{1,64}$`)

const identifierRule = "1 to 64 letters, digits, dashes or underscores"

// A receipt records a write's answer under its idempotency key.
type receipt struct {
	ID      string `bson:"_id"`
	Guest   string `bson:"guest"`
	Seq     int    `bson:"seq"`
	Request string `bson:"request"` // a hash of the method, path and body
	Answer  []byte `bson:"answer"`
}

// write makes a handler take effect once for each Idempotency-Key, however often it is sent:
// the change and its receipt commit in one transaction.
func (a *API) write(handle handler) handler {
	return a.signedIn(func(ctx context.Context, r *request) (any, error) {
		key := r.Header.Get("Idempotency-Key")
		if !identifier.MatchString(key) {
			return nil, refuse(http.StatusBadRequest, "Send an Idempotency-Key header of %s.", identifierRule)
		}
		session, err := a.DB.Client().StartSession()
		if err != nil {
			return nil, err
		}
		defer session.EndSession(ctx)
		return session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
			return a.writeOnce(ctx, r, key, handle)
		})
	})
}

func (a *API) writeOnce(ctx context.Context, r *request, key string, handle handler) (json.RawMessage, error) {
	// Every write touches its guest, so one guest's transactions conflict and run in turn.
	// That is what makes the receipt and the quotas safe to check by reading.
	var g guest
	err := a.guests.FindOneAndUpdate(ctx, bson.M{"_id": r.guest}, bson.M{"$inc": bson.M{"writes": 1}},
		options.FindOneAndUpdate().SetReturnDocument(options.After)).Decode(&g)
	if err != nil {
		return nil, orMissing(err, "guest")
	}
	this := receipt{
		ID: r.guest + "/" + key, Guest: r.guest, Seq: g.Writes,
		Request: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %q %s", r.Method, r.URL.Path, r.body))),
	}

	var earlier receipt
	switch err := a.receipts.FindOne(ctx, bson.M{"_id": this.ID}).Decode(&earlier); {
	case err == nil && earlier.Request == this.Request:
		return earlier.Answer, nil
	case err == nil:
		return nil, refuse(http.StatusUnprocessableEntity, "That Idempotency-Key was used for another request. Send a new one.")
	case !errors.Is(err, mongo.ErrNoDocuments):
		return nil, err
	}

	answer, err := handle(ctx, r)
	if err != nil {
		return nil, err
	}
	if this.Answer, err = json.Marshal(answer); err != nil {
		return nil, err
	}
	if _, err := a.receipts.InsertOne(ctx, this); err != nil {
		return nil, err
	}
	_, err = a.receipts.DeleteMany(ctx, bson.M{"guest": r.guest, "seq": bson.M{"$lte": this.Seq - maxReceipts}})
	return this.Answer, err
}
