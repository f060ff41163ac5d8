package subscriptions

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidewire/tidewire/fanout"
)

// net collapses transitions into one for each document, in order of first change.
type net struct {
	transitions []transition
	places      map[string]int // by _id
	bytes       int
	from        fanout.Position // of the first
}

func (n *net) empty() bool { return len(n.transitions) == 0 }

func (n *net) add(at fanout.Position, transitions []transition) {
	const overhead = 128
	for _, t := range transitions {
		if n.empty() {
			n.from, n.places = at, map[string]int{}
		}
		key := idKey(t.id())
		if i, ok := n.places[key]; ok {
			n.bytes += len(t.after) - len(n.transitions[i].after)
			n.transitions[i].after = t.after
		} else {
			n.bytes += t.size() + overhead
			n.places[key], n.transitions = len(n.transitions), append(n.transitions, t)
		}
	}
}

func idKey(id bson.RawValue) string { return string(id.Type) + string(id.Value) }
