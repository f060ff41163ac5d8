package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tidewire/tidewire/loadtest/internal/history"
)

// What must hold after each round. The limits leave room for a busy machine, and the
// report gives what was measured.
const (
	patience     = 2 * time.Minute // for any one thing to come right
	mostLogLines = 50              // from one gateway in one round
	mostLogRate  = 11              // more for each second, which refusals and slow reads may take
	mostMemory   = 2 << 30         // resident in one gateway
	mostDialRate = 200             // connections a second to Redis and its sentinels, from all gateways
)

const connectionsDeflated = "connections with compression"

// A run is one seed on a deployment of its own.
type run struct {
	*deployment
	truth   *history.Truth
	oracle  *oracle
	writers *writers
	clients []*client // the first ones are witnesses, one for each gateway
	report  *report

	releasedProgram string
	onSettled       func() // called at the end of the round; only its fault on MongoDB may set it
}

func runSeed(ctx context.Context, s settings, seed uint64, total *report, out io.Writer) error {
	rounds, err := parseRounds(s.Rounds)
	if err != nil {
		return err
	}
	if len(rounds) == 0 {
		rounds = schedule(seed, s.Faults)
	}
	fmt.Fprintf(out, "seed %d: starting the servers for %d rounds\n", seed, len(rounds))
	d := &deployment{}
	defer d.stop()
	if err := d.start(ctx, s.Logs, seed); err != nil {
		return err
	}
	r := &run{deployment: d, truth: history.NewTruth(allQueries()), report: total, releasedProgram: s.Released}
	r.writers = &writers{db: &d.db}
	if r.oracle, err = newOracle(ctx, &d.db, r.truth); err != nil {
		return err
	}
	for i := range max(s.Clients, len(d.gateways)) {
		r.clients = append(r.clients, newClient(i, seed, d.gateways, r.truth))
	}
	defer func() { total.tally.Add(r.tally()) }()

	// The first error ends everything, and is the one that is reported.
	ctx, cancel := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	spawn := func(work func(context.Context) error) { background.Go(func() { cancel(work(ctx)) }) }
	spawn(r.oracle.read)
	spawn(r.oracle.tick)
	for i := range writerCount {
		rng := rand.New(rand.NewPCG(seed, uint64(1+i)))
		spawn(func(ctx context.Context) error { return r.writers.run(ctx, rng, s.Rate) })
	}
	for _, c := range r.clients {
		spawn(c.run)
	}
	spawn(func(ctx context.Context) error { return r.play(ctx, seed, rounds, out) })
	background.Wait()
	if err := context.Cause(ctx); !errors.Is(err, errPassed) {
		return err
	}
	return nil
}

var errPassed = errors.New("the run passed")

func (r *run) play(ctx context.Context, seed uint64, rounds []round, out io.Writer) error {
	if err := r.settle(ctx); err != nil {
		return fmt.Errorf("before any fault: %w", err)
	}
	rng := rand.New(rand.NewPCG(seed, 0))
	for i, faults := range rounds {
		began := time.Now()
		fmt.Fprintf(out, "%s seed %d, round %d of %d: %v\n", began.Format(time.TimeOnly), seed, i+1, len(rounds), faults)
		if err := r.playRound(ctx, faults, rng); err != nil {
			return fmt.Errorf("%v: %w", faults, err)
		}
		fmt.Fprintf(out, "         recovered after %.1f s; %d deliveries checked\n", time.Since(began).Seconds(), r.tally().Deliveries)
	}
	if err := r.audit(ctx); err != nil {
		return err
	}
	return errPassed
}

func (r *run) playRound(ctx context.Context, faults round, rng *rand.Rand) error {
	began := time.Now()
	r.onSettled = func() {}
	for _, w := range r.witnesses() {
		w.watchAfresh()
	}
	group, injecting := errgroup.WithContext(ctx)
	for i, f := range faults {
		t := turn{run: r, name: f.name, alone: len(faults) == 1, rng: rand.New(rand.NewPCG(rng.Uint64(), 0))}
		group.Go(func() error {
			if i > 0 {
				sleep(injecting, t.between(0, time.Second))
			}
			if err := f.inject(t, injecting); err != nil {
				return fmt.Errorf("%s: %w", f.name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	undone := time.Now()
	if err := r.settle(ctx); err != nil {
		return err
	}
	r.onSettled()
	r.report.measure("every client caught up and one stream, after a round", time.Since(undone))
	r.report.played(faults)
	return r.checkAppetite(ctx, time.Since(began))
}

// settle waits until every client knows who is in its room and has caught up, and the gateways share one stream.
func (r *run) settle(ctx context.Context) error {
	for _, c := range r.clients {
		c.settling.Store(true)
		defer c.settling.Store(false)
	}
	began := time.Now()
	if err := r.awaitPresence(ctx, ghostTime); err != nil {
		return err
	}
	r.report.measure("every list of members true, after a round", time.Since(began))
	now, err := r.oracle.now(ctx)
	if err != nil {
		return err
	}
	for _, c := range r.clients {
		if err := eventually(ctx, "every client to catch up", func(context.Context) error { return c.caughtUp(now) }); err != nil {
			return errors.Join(err, r.crashes())
		}
	}
	return eventually(ctx, "the gateways to share one stream", func(ctx context.Context) error {
		sums, err := r.sumMetrics(ctx)
		if err == nil && (sums["tidewire_leader"] != 1 || sums["tidewire_streaming"] != 1 || sums["tidewire_stale"] != 0) {
			return fmt.Errorf("%v lead, %v read the stream and %v are stale", sums["tidewire_leader"], sums["tidewire_streaming"], sums["tidewire_stale"])
		}
		return err
	})
}

// checkAppetite looks for a flood of log lines, a retry loop and memory without bound.
func (r *run) checkAppetite(ctx context.Context, took time.Duration) error {
	for _, g := range r.gateways {
		metrics, err := g.metrics(ctx)
		if err != nil {
			return err
		}
		lines, memory := int(g.log.lines.Swap(0)), int(metrics["process_resident_memory_bytes"])
		r.report.peak("log lines from one gateway in one round", lines)
		r.report.peak("MiB resident in one gateway after a round", memory>>20)
		if lines > mostLogLines+mostLogRate*int(took.Seconds()) || memory > mostMemory {
			return fmt.Errorf("%s logged %d lines and holds %d MiB:\n%s", g.addr, lines, memory>>20, g.Output())
		}
	}
	rate := int(float64(r.proxy.dials.Swap(0)) / max(took.Seconds(), 1))
	r.report.peak("connections a second to Redis in one round", rate)
	if rate > mostDialRate {
		return fmt.Errorf("the gateways opened %d connections a second to Redis", rate)
	}
	return nil
}

// audit checks the checker against MongoDB, and that no abandoned connection is left.
func (r *run) audit(ctx context.Context) error {
	if err := r.oracle.audit(ctx, r.writers); err != nil {
		return err
	}
	for _, c := range r.clients {
		r.report.count("clients cut inside a snapshot or a commit", int(c.cuts.Load()))
		r.report.count("subscriptions that fell behind or replayed after a snapshot", int(c.syncings.Load()))
		r.report.count(chatsChecked, int(c.chats.Load()))
		r.report.count(connectionsDeflated, int(c.deflated.Load()))
		r.report.count("JWTs refreshed", int(c.renewals.Load()))
		c.settling.Store(true)
	}
	if err := r.awaitPresence(ctx, 0); err != nil {
		return err
	}
	return eventually(ctx, "the gateways to drop half-open connections", func(ctx context.Context) error {
		sums, err := r.sumMetrics(ctx)
		if open := int(sums["tidewire_connections"]); open > len(r.clients) {
			return fmt.Errorf("%d connections for %d clients", open, len(r.clients))
		}
		return err
	})
}

func (r *run) witnesses() []*client { return r.clients[:len(r.gateways)] }
func (r *run) roamers() []*client   { return r.clients[len(r.gateways):] }

func (r *run) tally() (sum history.Tally) {
	for _, c := range r.clients {
		sum.Add(c.history.Tally())
	}
	return sum
}

// A turn is one fault's view of the run.
type turn struct {
	*run
	name  string
	alone bool // no other fault can be blamed for what happens
	rng   *rand.Rand
}

func (t turn) between(least, most time.Duration) time.Duration {
	return least + time.Duration(t.rng.Int64N(int64(most-least)))
}

// linger leaves a fault in place, for less or more than the gateway's own timeouts.
func (t turn) linger(ctx context.Context) { sleep(ctx, t.between(500*time.Millisecond, 4*time.Second)) }

// endure leaves a fault in place. If it is alone, delivery must go on meanwhile on every
// gateway but the victims, without a lost connection.
func (t turn) endure(ctx context.Context, victims ...*gateway) error {
	if !t.alone {
		t.linger(ctx)
		return nil
	}
	sleep(ctx, time.Second) // what was under way before the fault proves nothing
	now, err := t.oracle.now(ctx)
	if err != nil {
		return err
	}
	var longest time.Duration
	for _, w := range t.witnesses() {
		if w.isOn(victims) {
			continue
		}
		if err := eventually(ctx, "delivery to go on", func(context.Context) error { return w.caughtUp(now) }); err != nil {
			return err
		}
		seen := w.watched()
		if seen.disconnects > 0 {
			return fmt.Errorf("%s lost its connection: %w", w.name, seen.lastError)
		}
		longest = max(longest, seen.silence)
	}
	t.report.measure("longest pause in delivery: "+t.name, longest)
	return nil
}

// eventually calls try until it succeeds, for no longer than patience.
func eventually(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var last error
	notice := time.Now().Add(patience / 6)
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		attempt, cancel := context.WithTimeout(ctx, patience/2)
		defer cancel()
		if last = try(attempt); last != nil && ctx.Err() == nil && time.Now().After(notice) {
			fmt.Fprintf(os.Stderr, "         still waiting for %s: %v\n", what, last)
			notice = time.Now().Add(patience / 6)
		}
		return struct{}{}, last
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)))
	if err != nil {
		return fmt.Errorf("waited in vain for %s: %w", what, last)
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func pick[T any](rng *rand.Rand, list []T) T { return list[rng.IntN(len(list))] }

// inParallel calls do for all of a list at once.
func inParallel[T any](list []T, do func(T) error) error {
	var group errgroup.Group
	for _, item := range list {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
