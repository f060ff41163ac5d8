package subscriptions

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidewire/tidewire/internal/fault"
	"github.com/tidewire/tidewire/internal/limits"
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

func TestReadsAreCappedForEachPurpose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(nil, nil, limits.Engine{Reads: 2, SnapshotTime: time.Hour}, nil)
		var running atomic.Int32
		finish := make(chan struct{})
		read := func(ctx context.Context) error {
			running.Add(1)
			<-finish
			return ctx.Err()
		}
		for _, p := range []purpose{forSnapshot, forSnapshot, forSnapshot, forSnapshot, forRequire} {
			go func() { _ = s.call(t.Context(), p, read) }()
		}
		if synctest.Wait(); running.Load() != 3 {
			t.Errorf("%d reads have begun, want two snapshots and the access check", running.Load())
		}
		close(finish)
		if synctest.Wait(); running.Load() != 5 {
			t.Errorf("%d reads were made, want all 5", running.Load())
		}
	})
}
