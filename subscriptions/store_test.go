package subscriptions

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidewire/tidewire/internal/fault"
)

func TestReadThatTimesOutInAStallMayBeRetried(t *testing.T) {
	for _, tc := range []struct {
		name           string
		stale, flipped bool
		want           fault.Kind
	}{
		{"MongoDB kept up", false, false, fault.LimitExceeded},
		{"it was stalled all along", true, false, fault.Unavailable},
		{"it stalled meanwhile", false, true, fault.Unavailable},
		{"it has just recovered", true, true, fault.Unavailable},
	} {
		changed := make(chan struct{})
		s := &store{stale: func() (bool, <-chan struct{}) { return tc.stale, changed }}
		stalled := s.watchStalls()
		if tc.flipped {
			close(changed)
		}
		got := fault.Public(s.explain(forSnapshot, mongo.CommandError{Code: 50, Name: "MaxTimeMSExpired"}, stalled()))
		if got.Kind != tc.want || got.Retry != (tc.want == fault.Unavailable) {
			t.Errorf("%s: got %+v, want %s", tc.name, *got, tc.want)
		}
	}
}
