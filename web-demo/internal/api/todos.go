package api

import (
	"context"
	"net/http"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// A todo gets its id and its place from the device, which may be offline when it makes one.
type todo struct {
	ID    string `bson:"_id"`
	Owner string `bson:"owner"`
	Text  string `bson:"text"`
	Done  bool   `bson:"done"`
	Order int64  `bson:"order"`
}

func (a *API) createTodo(ctx context.Context, r *request) (any, error) {
	var in struct {
		Text  string `json:"text"`
		Order int64  `json:"order"`
	}
	if err := r.decode(&in); err != nil {
		return nil, err
	}
	id := r.PathValue("id")
	if !identifier.MatchString(id) {
		return nil, refuse(http.StatusBadRequest, "A to-do's id is %s.", identifierRule)
	}
	if in.Order < 0 || in.Order >= 1<<53 {
		return nil, refuse(http.StatusBadRequest, "A to-do's order is a whole number below 2^53, such as Date.now().")
	}
	text, err := cleanText("to-do", in.Text, maxTodoRunes)
	if err != nil {
		return nil, err
	}
	if err := checkQuota(ctx, a.todos, bson.M{"owner": r.guest}, maxTodos, "Delete some first."); err != nil {
		return nil, err
	}
	_, err = a.todos.InsertOne(ctx, todo{ID: id, Owner: r.guest, Text: text, Order: in.Order})
	if mongo.IsDuplicateKeyError(err) {
		return nil, refuse(http.StatusConflict, "That id is taken. Choose a random one.")
	}
	return created{id}, err
}

// editTodo sets only the fields sent, so a tick on one device and a new text on another both last.
func (a *API) editTodo(ctx context.Context, r *request) (any, error) {
	var in struct {
		Text *string `json:"text"`
		Done *bool   `json:"done"`
	}
	if err := r.decode(&in); err != nil {
		return nil, err
	}
	set := bson.M{}
	if in.Done != nil {
		set["done"] = *in.Done
	}
	if in.Text != nil {
		text, err := cleanText("to-do", *in.Text, maxTodoRunes)
		if err != nil {
			return nil, err
		}
		set["text"] = text
	}
	if len(set) == 0 {
		return nil, refuse(http.StatusBadRequest, `Send "text", "done" or both.`)
	}
	err := a.todos.FindOneAndUpdate(ctx, bson.M{"_id": r.PathValue("id"), "owner": r.guest}, bson.M{"$set": set}).Err()
	return nil, orMissing(err, "to-do")
}

// deleteTodo succeeds if the to-do is already gone: two devices that both deleted it agree.
func (a *API) deleteTodo(ctx context.Context, r *request) (any, error) {
	_, err := a.todos.DeleteOne(ctx, bson.M{"_id": r.PathValue("id"), "owner": r.guest})
	return nil, err
}
