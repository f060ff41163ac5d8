package keys

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func wantKey(t *testing.T, r *Ring, maxAge time.Duration, id string, failing bool) {
	t.Helper()
	got, err := r.Keys(t.Context(), maxAge)
	if len(got) != 1 || got[0].ID != id || (err != nil) != failing {
		t.Errorf("got %v, %v; want key %s, failing %v", got, err, id, failing)
	}
}

func TestRingBoundsItsLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loads atomic.Int64
		r := NewRing(t.Context(), func(context.Context) ([]Key, error) {
			time.Sleep(time.Second)
			return []Key{{ID: strconv.FormatInt(loads.Add(1), 10)}}, nil
		}, slog.New(slog.DiscardHandler))

		for _, id := range []string{"1", "2"} {
			var callers sync.WaitGroup
			for range 100 {
				callers.Go(func() { wantKey(t, r, Urgent, id, false) })
			}
			callers.Wait()
			time.Sleep(Urgent - time.Nanosecond)
			wantKey(t, r, Urgent, id, false)
			time.Sleep(time.Nanosecond)
			wantKey(t, r, Routine, id, false)
		}
		time.Sleep(Routine)
		wantKey(t, r, Routine, "3", false)
	})
}

func TestRingOutlastsAHangingSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hang atomic.Bool
		var log strings.Builder
		r := NewRing(t.Context(), func(ctx context.Context) ([]Key, error) {
			if hang.Load() {
				<-ctx.Done()
				return nil, errors.New("no answer")
			}
			return []Key{{ID: "known"}}, nil
		}, slog.New(slog.NewTextHandler(&log, nil)))
		wantKey(t, r, Routine, "known", false)

		hang.Store(true)
		for range 3 {
			time.Sleep(Urgent)
			start := time.Now()
			wantKey(t, r, Urgent, "known", true)
			_, _ = r.Keys(t.Context(), Routine) // a known key does not wait for the load
			if waited := time.Since(start); waited != patience {
				t.Errorf("callers waited %v, want %v", waited, patience)
			}
			time.Sleep(loadTimeout)
		}
		synctest.Wait()
		hang.Store(false)
		time.Sleep(Urgent)
		wantKey(t, r, Urgent, "known", false)
		if strings.Count(log.String(), "\n") != 2 {
			t.Errorf("want the outage and the recovery logged once each, got:\n%s", log.String())
		}
	})
}
