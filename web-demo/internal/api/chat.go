package api

import (
	"context"
	"net/http"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

type room struct {
	ID      string   `bson:"_id"`
	Name    string   `bson:"name"`
	Private bool     `bson:"private"`
	Owner   string   `bson:"owner"`
	Members []string `bson:"members"` // of a private room, its owner included
	Seq     int      `bson:"seq"`     // of the last message
}

type message struct {
	ID     string    `bson:"_id"`
	Room   string    `bson:"room"`
	Seq    int       `bson:"seq"` // orders a room's messages as they committed, which a clock cannot
	Author string    `bson:"author"`
	Text   string    `bson:"text"`
	At     time.Time `bson:"at"`
}

// openTo matches the room if the guest may read it. It mirrors the grants on messages.
func openTo(guest, id string) bson.M {
	return bson.M{"_id": id, "$or": bson.A{bson.M{"private": false}, bson.M{"members": guest}}}
}

func (a *API) createRoom(ctx context.Context, r *request) (any, error) {
	var in struct {
		Name    string `json:"name"`
		Private bool   `json:"private"`
	}
	if err := r.decode(&in); err != nil {
		return nil, err
	}
	name, err := cleanText("room name", in.Name, maxNameRunes)
	if err != nil {
		return nil, err
	}
	if err := checkQuota(ctx, a.rooms, bson.M{"owner": r.guest}, maxRooms, "Use one that you have."); err != nil {
		return nil, err
	}
	made := room{ID: newID(), Name: name, Private: in.Private, Owner: r.guest, Members: []string{r.guest}}
	_, err = a.rooms.InsertOne(ctx, made)
	return created{made.ID}, err
}

func (a *API) privateRoom(ctx context.Context, r *request) (room, error) {
	var found room
	err := a.rooms.FindOne(ctx, bson.M{"_id": r.PathValue("id"), "private": true, "members": r.guest}).Decode(&found)
	return found, orMissing(err, "private room")
}

func (a *API) addMember(ctx context.Context, r *request) (any, error) {
	found, err := a.privateRoom(ctx, r)
	name := r.PathValue("guest")
	switch {
	case err != nil:
		return nil, err
	case found.Owner != r.guest:
		return nil, refuse(http.StatusForbidden, "Only the room's owner adds members.")
	case len(found.Members) >= maxMembers && !slices.Contains(found.Members, name):
		return nil, refuse(http.StatusConflict, "The limit is %d members. Remove one first.", maxMembers)
	}
	if err := a.guests.FindOne(ctx, bson.M{"_id": name}).Err(); err != nil {
		return nil, orMissing(err, "guest")
	}
	_, err = a.rooms.UpdateByID(ctx, found.ID, bson.M{"$addToSet": bson.M{"members": name}})
	return nil, err
}

func (a *API) removeMember(ctx context.Context, r *request) (any, error) {
	found, err := a.privateRoom(ctx, r)
	name := r.PathValue("guest")
	switch {
	case err != nil:
		return nil, err
	case found.Owner != r.guest && name != r.guest:
		return nil, refuse(http.StatusForbidden, "Only the room's owner removes other members.")
	case name == found.Owner:
		return nil, refuse(http.StatusConflict, "The owner stays in the room.")
	}
	_, err = a.rooms.UpdateByID(ctx, found.ID, bson.M{"$pull": bson.M{"members": name}})
	return nil, err
}

func messageText(r *request) (string, error) {
	var in struct {
		Text string `json:"text"`
	}
	if err := r.decode(&in); err != nil {
		return "", err
	}
	return cleanText("message", in.Text, maxMessageRunes)
}

func (a *API) postMessage(ctx context.Context, r *request) (any, error) {
	text, err := messageText(r)
	if err != nil {
		return nil, err
	}
	var in room
	err = a.rooms.FindOneAndUpdate(ctx, openTo(r.guest, r.PathValue("id")), bson.M{"$inc": bson.M{"seq": 1}},
		options.FindOneAndUpdate().SetReturnDocument(options.After)).Decode(&in)
	if err != nil {
		return nil, orMissing(err, "room")
	}
	made := message{ID: newID(), Room: in.ID, Seq: in.Seq, Author: r.guest, Text: text, At: time.Now()}
	if _, err := a.messages.InsertOne(ctx, made); err != nil {
		return nil, err
	}
	_, err = a.messages.DeleteMany(ctx, bson.M{"room": in.ID, "seq": bson.M{"$lte": in.Seq - maxMessages}})
	return created{made.ID}, err
}

// checkAuthor admits the message's author, while its room is open to them.
func (a *API) checkAuthor(ctx context.Context, r *request) error {
	var found message
	err := a.messages.FindOne(ctx, bson.M{"_id": r.PathValue("id"), "author": r.guest}).Decode(&found)
	if err == nil {
		err = a.rooms.FindOne(ctx, openTo(r.guest, found.Room)).Err()
	}
	return orMissing(err, "message")
}

func (a *API) editMessage(ctx context.Context, r *request) (any, error) {
	text, err := messageText(r)
	if err != nil {
		return nil, err
	}
	if err := a.checkAuthor(ctx, r); err != nil {
		return nil, err
	}
	_, err = a.messages.UpdateByID(ctx, r.PathValue("id"), bson.M{"$set": bson.M{"text": text, "edited": true}})
	return nil, err
}

func (a *API) deleteMessage(ctx context.Context, r *request) (any, error) {
	if err := a.checkAuthor(ctx, r); err != nil {
		return nil, err
	}
	_, err := a.messages.DeleteOne(ctx, bson.M{"_id": r.PathValue("id")})
	return nil, err
}
