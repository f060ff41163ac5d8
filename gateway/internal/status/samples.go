package status

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// keptSamples is five minutes, at one a second.
const keptSamples = 300

// sample is what happened in one second. Rates are per second.
type sample struct {
	At         int64    `json:"at"` // Unix milliseconds
	Changes    float64  `json:"changes"`
	Deliveries float64  `json:"deliveries"`
	Bytes      float64  `json:"bytes"`
	LagMedian  *float64 `json:"lagMedian"` // seconds; null if nothing live was sent
	LagP99     *float64 `json:"lagP99"`
}

// totals is the counters at one moment.
type totals struct {
	at                         time.Time
	changes, deliveries, bytes float64
	lag                        *dto.Histogram
}

// Record samples the metrics until ctx ends, so that the plots are already
// there when someone comes to look.
func (p *Page) Record(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	before := p.totals()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := p.totals()
		// A late tick can be followed at once by the next.
		if now.at.Sub(before.at) < time.Second/2 {
			continue
		}
		p.mu.Lock()
		p.samples = append(p.samples[max(0, len(p.samples)+1-keptSamples):], now.since(before))
		p.mu.Unlock()
		before = now
	}
}

func (p *Page) history() []sample {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.samples)
}

func (p *Page) totals() totals {
	return totals{
		at:         time.Now(),
		changes:    read(p.metrics.Changes).GetCounter().GetValue(),
		deliveries: read(p.metrics.Deliveries).GetCounter().GetValue(),
		bytes:      read(p.metrics.SentBytes).GetCounter().GetValue(),
		lag:        read(p.metrics.Lag).GetHistogram(),
	}
}

func (t totals) since(before totals) sample {
	seconds := t.at.Sub(before.at).Seconds()
	return sample{
		At:         t.at.UnixMilli(),
		Changes:    (t.changes - before.changes) / seconds,
		Deliveries: (t.deliveries - before.deliveries) / seconds,
		Bytes:      (t.bytes - before.bytes) / seconds,
		LagMedian:  quantile(0.5, before.lag, t.lag),
		LagP99:     quantile(0.99, before.lag, t.lag),
	}
}

// quantile estimates as Prometheus does, over what was observed between two
// readings of a histogram. It returns nil if that is nothing.
func quantile(q float64, before, after *dto.Histogram) *float64 {
	rank := q * float64(after.GetSampleCount()-before.GetSampleCount())
	if rank == 0 {
		return nil
	}
	var floor, below float64
	for i, bucket := range after.GetBucket() {
		count := float64(bucket.GetCumulativeCount() - before.GetBucket()[i].GetCumulativeCount())
		if count >= rank {
			return new(floor + (bucket.GetUpperBound()-floor)*(rank-below)/(count-below))
		}
		floor, below = bucket.GetUpperBound(), count
	}
	return &floor
}

func read(m prometheus.Metric) *dto.Metric {
	var value dto.Metric
	_ = m.Write(&value) // the library's own metrics never fail here
	return &value
}
