package status

import (
	"encoding/json"
	"math"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidewire/tidewire/internal/metrics"
)

func TestSamples(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := metrics.New()
		page := New(m, func() Facts { return Facts{Instance: "one"} })
		go page.Record(t.Context())
		time.Sleep(10*time.Minute + time.Millisecond)
		m.Lag.Observe(60) // an earlier second must not count in the last
		time.Sleep(time.Second)
		m.Deliveries.Add(7)
		for range 98 {
			m.Lag.Observe(0.003)
		}
		m.Lag.Observe(0.1)
		m.Lag.Observe(0.1)
		time.Sleep(time.Second)

		response := httptest.NewRecorder()
		page.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/status.json", nil))
		var got report
		if err := json.Unmarshal(response.Body.Bytes(), &got); err != nil {
			t.Fatal(err)
		}
		if got.Instance != "one" || len(got.Samples) != keptSamples {
			t.Fatalf("got instance %q with %d samples", got.Instance, len(got.Samples))
		}
		idle, beyond, last := got.Samples[0], got.Samples[keptSamples-2], got.Samples[keptSamples-1]
		if idle.LagMedian != nil || last.Deliveries != 7 {
			t.Errorf("got %+v when idle and %+v at last", idle, last)
		}
		for _, c := range []struct{ got, want float64 }{
			{*last.LagMedian, 0.002 + 0.002*50/98},
			{*last.LagP99, 0.096},
			{*beyond.LagMedian, 16.384},
		} {
			if math.Abs(c.got-c.want) > 1e-9 {
				t.Errorf("got a lag of %v, want %v", c.got, c.want)
			}
		}
	})
}
