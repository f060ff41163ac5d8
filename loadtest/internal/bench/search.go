package bench

import (
	"context"
	"fmt"
	"math"
	"time"
)

const (
	p99Limit = 150 * time.Millisecond
	rungs    = 31 // of the ladder of rates
)

// rateAt returns a rung's rate. Each is about a fifth above the last, from 10 to 3,162.
func rateAt(rung int) float64 { return math.Round(10 * math.Pow(10, float64(rung)/12)) }

// highestRung returns the highest rung that holds, or -1. It bisects, or else walks from where
// an earlier search ended.
func highestRung(from int, walk bool, holds func(rung int) (bool, error)) (int, error) {
	held, failed := -1, rungs
	for next := from; failed-held > 1; {
		if !walk {
			next = (held + failed) / 2
		}
		switch ok, err := holds(next); {
		case err != nil:
			return 0, err
		case ok:
			held, next = next, next+1
		default:
			failed, next = next, next-1
		}
	}
	return held, nil
}

// searchRate finds the highest rate at which every delivery arrives, with p99 within the limit.
func searchRate(ctx context.Context, t *trial) error {
	var best, failure outcome
	behind := false
	try := func(rate float64) (bool, error) {
		if behind { // what is left of the last overload must not count against this rate
			t.close()
			if err := t.open(ctx); err != nil {
				return false, err
			}
		}
		if _, err := t.drive(ctx, rate, t.Window/3, t.Window/3); err != nil { // buffers grow to suit the rate
			return false, err
		}
		o, err := t.drive(ctx, rate, t.Window, 2*p99Limit)
		fmt.Fprintf(t.Progress, "  %.0f writes/s: p99 %.0f ms, %d clients short, server %.2f cores\n", rate, millis(o.P99), o.Wrong, o.cpuMicros()/1e6/o.elapsed.Seconds())
		if behind = o.Wrong > 0; behind || o.P99 > p99Limit {
			failure = o
			return false, err
		}
		best = o
		return true, err
	}
	from, walk := t.lastRung[t.name]
	rung, err := highestRung(max(0, from), walk, func(rung int) (bool, error) {
		rate := rateAt(rung) * t.Scale
		held, err := try(rate)
		if held || behind || err != nil {
			return held, err
		}
		return try(rate) // one hiccup of the machine must not decide the search
	})
	if err != nil {
		return err
	}
	t.lastRung[t.name] = rung
	if rung < 0 {
		t.add(highestRate, 0)
		return nil
	}
	t.add(highestRate, rateAt(rung)*t.Scale)
	t.add(p99, millis(best.P99))
	t.add(cpuPerDelivery, best.cpuMicros()/float64(best.Count))
	if failure.limit != "" {
		t.note("the generator was a limit above %.0f writes/s: %s", rateAt(rung)*t.Scale, failure.limit)
	}
	return nil
}
