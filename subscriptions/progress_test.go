package subscriptions

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tidewire/tidewire/internal/limits"
)

func TestProgressComesToEachUserAtOnceAndToManyUsersByTurns(t *testing.T) {
	const users, queries = 64, 32
	lim := limits.Default()
	inNeighbourhood(t, lim, func(t *testing.T, n *neighbourhood) {
		for user := range users {
			c := n.connect(fmt.Sprint("user ", user))
			for i := range queries {
				c.subscribe(i, "items", fmt.Sprintf(`"filter":{"n":%d}`, 1+user*queries+i))
			}
		}
		n.pass(moment)
		n.put("items", simDoc{ID: 1}) // moves the cluster time, and matches nothing

		most := 0 // users who are told at one time
		for began := time.Now(); time.Since(began) < lim.ProgressTime*3/2; {
			before := n.progressByConnection()
			n.pass(2 * moment)
			told := 0
			for i, now := range n.progressByConnection() {
				if now%queries != 0 {
					t.Fatalf("user %d has had progress for %d of %d queries", i, now, queries)
				}
				told += (now - before[i]) / queries
			}
			most = max(most, told)
		}
		if all := n.progressByConnection(); slices.Contains(all, 0) || most > users/2 {
			t.Errorf("%d of %d users were told at one time, and they have had %v messages", most, users, all)
		}
	})
}

func (n *neighbourhood) progressByConnection() (counts []int) {
	for _, c := range n.conns {
		counts = append(counts, c.progress)
	}
	return counts
}
