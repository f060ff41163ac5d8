package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// A resource is something that could leak.
type resource struct {
	name   string
	metric string  // of the gateways, summed; empty for what the servers hold
	slack  float64 // by which it may end above the baseline
	idle   bool    // it is down to its floor without clients
	floor  float64
}

// liveHeap stands among the metrics for gateway.liveHeap.
const liveHeap = "live heap"

// The slack is for both gateways together. The heap's is for Go's maps, which keep the size of
// their busiest moment; the others' is for the connections that MongoDB and Redis clients pool.
var resources = []resource{
	{name: "heap bytes", metric: liveHeap, slack: 1 << 20},
	{name: "goroutines", metric: "go_goroutines", slack: 2},
	{name: "descriptors", metric: "process_open_fds", slack: 2},
	{name: "cursors"},
	{name: "Redis keys"},
	{name: "Redis channels"},
	{name: "connections", metric: "tidewire_connections", idle: true},
	{name: "subscriptions", metric: "tidewire_subscriptions", idle: true},
	{name: "queries", metric: "tidewire_merged_queries", idle: true},
	{name: "child queries", metric: "tidewire_child_queries", idle: true},
	{name: "state bytes", metric: "tidewire_state_bytes", idle: true},
	{name: "members", metric: "tidewire_channel_members", idle: true},
	{name: "rooms", metric: "tidewire_channel_rooms", idle: true},
	{name: "route keys", metric: "tidewire_route_keys", idle: true, floor: 3}, // the other databases' schema: on each gateway, and on the leader for its follower
}

// usage is how much of each resource is held, by name.
type usage map[string]float64

func (u usage) String() string {
	parts := make([]string, len(resources))
	for i, r := range resources {
		parts[i] = fmt.Sprintf("%.0f %s", u[r.name], r.name)
	}
	return strings.Join(parts, ", ")
}

// leaks names what u holds that an idle deployment should not. The baseline may be nil.
func (u usage) leaks(baseline usage) error {
	var errs []error
	for _, r := range resources {
		if (r.idle || baseline != nil) && u[r.name] > max(baseline[r.name], r.floor)+r.slack {
			errs = append(errs, fmt.Errorf("leak: %.0f %s, up from %.0f", u[r.name], r.name, baseline[r.name]))
		}
	}
	return errors.Join(errs...)
}

func printUsage(baseline, final usage) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\tbaseline\tfinal\tslack\t")
	for _, r := range resources {
		fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.0f\t\n", r.name, baseline[r.name], final[r.name], r.slack)
	}
	_ = table.Flush()
}

// settle waits until the deployment is idle and shows no leak, and returns its usage.
// That is the least of a few readings, since background work comes and goes.
func (d *deployment) settle(ctx context.Context, baseline usage) (usage, error) {
	const readings = 5
	deadline := time.Now().Add(settleTime)
	sleep(ctx, historyTime)
	for {
		least := usage{}
		for n := range readings {
			sleep(ctx, time.Second)
			now, err := d.measure(ctx)
			if err != nil {
				return nil, err
			}
			for name, amount := range now {
				if n == 0 || amount < least[name] {
					least[name] = amount
				}
			}
		}
		if err := least.leaks(baseline); err == nil || time.Now().After(deadline) {
			return least, err
		}
	}
}

func (d *deployment) measure(ctx context.Context) (usage, error) {
	series, err := d.scrape(ctx)
	if err != nil {
		return nil, err
	}
	u := usage{}
	for _, r := range resources {
		amount, ok := series[r.metric]
		if !ok && r.metric != "" {
			return nil, fmt.Errorf("the gateways have no metric %s", r.metric)
		}
		u[r.name] = amount
	}

	status, err := d.db.RunCommand(ctx, map[string]int{"serverStatus": 1}).Raw()
	if err != nil {
		return nil, err
	}
	u["cursors"] = float64(status.Lookup("metrics", "cursor", "open", "total").AsInt64())
	keys, keysErr := d.redis.DBSize(ctx).Result()
	channels, channelsErr := d.redis.PubSubChannels(ctx, "*").Result()
	u["Redis keys"], u["Redis channels"] = float64(keys), float64(len(channels))
	return u, errors.Join(keysErr, channelsErr)
}

// scrape has the gateways collect their garbage, and sums their counters and gauges.
// A series is named by its metric and its labels' values, with spaces between.
func (d *deployment) scrape(ctx context.Context) (map[string]float64, error) {
	series := map[string]float64{}
	for _, g := range d.gateways {
		heap, err := g.liveHeap(ctx)
		if err != nil {
			return nil, err
		}
		series[liveHeap] += heap
		text, err := g.get(ctx, "/metrics")
		if err != nil {
			return nil, err
		}
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
		if err != nil {
			return nil, err
		}
		for name, family := range families {
			for _, m := range family.GetMetric() {
				key := []string{name}
				for _, label := range m.GetLabel() {
					key = append(key, label.GetValue())
				}
				series[strings.Join(key, " ")] += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return series, nil
}

// liveHeap returns the heap's size just after a collection, which a profile states. By the
// time of a scrape it would include the garbage of writing that profile, which grows with
// the number of stacks that have ever been sampled.
func (g gateway) liveHeap(ctx context.Context) (size float64, err error) {
	var profile []byte
	for range 2 { // a sync.Pool survives one collection
		if profile, err = g.get(ctx, "/debug/pprof/heap?gc=1&debug=1"); err != nil {
			return 0, err
		}
	}
	_, figure, _ := bytes.Cut(profile, []byte("\n# HeapAlloc = "))
	if _, err := fmt.Sscan(string(figure), &size); err != nil {
		return 0, fmt.Errorf("read HeapAlloc in a heap profile: %w", err)
	}
	return size, nil
}

// exercised names the paths that a soak must have taken, to say anything about them.
var exercised = []string{
	"deliveries_total", "published_bytes_total", "compressed_bytes_total", "reloads_total applied",
	"channel_deliveries_total", "channel_published_bytes_total",
	"reads_total snapshot", "reads_total refill", "reads_total require", "reads_total pipeline",
	"resumes_total memory", "resumes_total cursor", "subscription_errors_total forbidden", "resets_total too_far_behind",
	"overflows_total connection", "closes_total peer_left", "closes_total peer_dead", "closes_total token_expired",
}

func (d *deployment) checkCoverage(ctx context.Context) error {
	series, err := d.scrape(ctx)
	if err != nil {
		return err
	}
	fmt.Println("\nThe gateways counted, with the warm-up:")
	for _, name := range exercised {
		count := series["tidewire_"+name]
		fmt.Printf("%12.0f  %s\n", count, name)
		if count == 0 {
			err = errors.Join(err, fmt.Errorf("the load never moved %s; run it for longer", name))
		}
	}
	return err
}
