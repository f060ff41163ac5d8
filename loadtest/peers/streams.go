package main

import (
	"net/http"
	"strconv"

	"github.com/coder/websocket"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidewire/tidewire/internal/protocol"
)

const ready = `{"type":"ready"}`

// ownStreams opens a change stream for each subscriber, as an application does by hand.
type ownStreams struct{ collection *mongo.Collection }

func (o ownStreams) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	room, err := strconv.Atoi(r.FormValue("room"))
	if err != nil {
		http.Error(w, "room must be a number", http.StatusBadRequest)
		return
	}
	stream, err := watch(r.Context(), o.collection, []bson.M{{"$match": bson.M{"fullDocument.room": room}}})
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer stream.Close(r.Context())
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow()

	ctx := conn.CloseRead(r.Context())
	message := []byte(ready)
	for conn.Write(ctx, websocket.MessageText, message) == nil && stream.Next(ctx) {
		message = protocol.AppendJSON(message[:0], stream.Current.Lookup("fullDocument").Document())
	}
}
