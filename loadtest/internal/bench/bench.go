// Package bench owns the load test's scenarios: what each one runs, measures and aims for.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/tidewire/tidewire/loadtest/internal/bench/report"
	"github.com/tidewire/tidewire/loadtest/internal/bench/rig"
)

// Options configures a run.
type Options struct {
	Scenarios []string      // empty means all
	Scale     float64       // multiplies every count and rate
	Repeats   int           // of each side-by-side case
	Window    time.Duration // the length of an ordinary measurement
	Patience  time.Duration // for deliveries, after the last write
	Dir       string        // gets the JSON and the plots
	Tables    io.Writer
	Progress  io.Writer
}

// A scenario is one kind of work.
type scenario struct {
	name, title string
	cases       []variant
	measure     func(context.Context, *trial) error
	judge       func(*report.Scenario) // may be nil
	once        bool                   // no peer runs beside it, and it is not repeated
	local       bool                   // it needs the processes at hand
}

// A variant is one case of a scenario.
type variant struct {
	name string
	rig.Contender
	load
}

type bench struct {
	Options
	rig      *rig.Rig
	lastRung map[string]int // where each contender's last search for its highest rate ended
}

// Names lists the scenarios.
func Names() (names []string) {
	for _, s := range new(bench).scenarios() {
		names = append(names, s.name)
	}
	return names
}

// Run measures each scenario that the rig can serve, and saves the report after each. A trial
// that fails, as when Tidewire misses a delivery, is an error but does not stop the others.
func Run(ctx context.Context, r *rig.Rig, o Options) (*report.Report, error) {
	b := &bench{Options: o, rig: r, lastRung: map[string]int{}}
	machine := fmt.Sprintf("%s/%s, %d cores, %s", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
	all := &report.Report{Version: 1, Machine: machine, Scale: o.Scale}
	var failures error
	for _, s := range b.scenarios() {
		if len(o.Scenarios) > 0 && !slices.Contains(o.Scenarios, s.name) {
			continue
		}
		s.cases = slices.DeleteFunc(s.cases, func(v variant) bool { return !r.Has(v.Contender) })
		if len(s.cases) == 0 || s.local && !r.Local() {
			fmt.Fprintf(o.Progress, "%s: left out, for it needs a local Tidewire\n", s.name)
			continue
		}
		result, err := b.run(ctx, s)
		failures = errors.Join(failures, err)
		if len(result.Figures) > 0 {
			all.Scenarios = append(all.Scenarios, result)
			failures = errors.Join(failures, result.WriteTable(o.Tables), all.Save(o.Dir))
		}
		if ctx.Err() != nil {
			return all, errors.Join(failures, context.Cause(ctx))
		}
	}
	return all, failures
}

// run takes the cases in turn, so that a noisy minute falls on all of them.
func (b *bench) run(ctx context.Context, s scenario) (_ *report.Scenario, failures error) {
	result := &report.Scenario{Name: s.name, Title: s.title}
	repeats := b.Repeats
	if s.once {
		repeats = 1
	}
	for round := 1; round <= repeats; round++ {
		for _, v := range s.cases {
			if ctx.Err() != nil {
				return result, failures
			}
			fmt.Fprintf(b.Progress, "%s %s %d/%d: %s\n", time.Now().Format(time.TimeOnly), s.name, round, repeats, v.name)
			t := &trial{bench: b, variant: v, result: result}
			err := t.open(ctx)
			if err == nil {
				err = s.measure(ctx, t)
			}
			if t.close(); err != nil {
				t.note("failed: %v", err)
				failures = errors.Join(failures, fmt.Errorf("%s, %s: %w", s.name, v.name, err))
			}
		}
	}
	if s.judge != nil {
		s.judge(result)
	}
	return result, failures
}

// n scales a count.
func (b *bench) n(count int) int { return max(1, int(float64(count)*b.Scale)) }
