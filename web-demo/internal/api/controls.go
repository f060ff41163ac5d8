package api

import (
	"context"
	"net/http"
	"slices"
)

// visit lists the instances for a new tab, starting one further along each time, so that two
// tabs opened in a row land on different instances.
func (a *API) visit(context.Context, *request) (any, error) {
	first := (a.visits.Add(1) - 1) % uint64(len(a.Instances))
	return slices.Concat(a.Instances[first:], a.Instances[:first]), nil
}

func (a *API) restart(_ context.Context, r *request) (any, error) {
	if !a.Restart(r.PathValue("name")) {
		return nil, refuse(http.StatusConflict, "That instance is not running.")
	}
	return nil, nil
}

func (a *API) watchShop(context.Context, *request) (any, error) {
	a.Shop.Watch()
	return nil, nil
}

func (a *API) restock(ctx context.Context, r *request) (any, error) {
	return nil, orMissing(a.Shop.Restock(ctx, r.PathValue("id")), "item")
}
