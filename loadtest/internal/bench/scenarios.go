package bench

import (
	"fmt"

	"github.com/tidewire/tidewire/loadtest/internal/bench/report"
	"github.com/tidewire/tidewire/loadtest/internal/bench/rig"
)

const (
	byRoom   = `"filter":{"room":%[1]d}`
	byTenant = `"filter":{"tenant":1,"room":%[1]d}`
	byRange  = `"filter":{"room":{"$gte":%[1]d,"$lt":%[2]d}}`
	window   = byRoom + `,"sort":{"at":-1},"limit":10`
	group    = byRoom + `,"group":{"_id":null,"count":{"$sum":1},"latest":{"$max":"$at"}}`
)

const (
	tidewire = "Tidewire"
	stock    = "centrifuge, default"
	tuned    = "centrifuge, tuned, 25 ms"
	tunedMax = "centrifuge, tuned, 40 ms"
	usual    = "centrifuge, JWTs and history"
	raw      = "raw socket"
	bare     = "bare reader"
	streams  = "a stream per subscriber"
)

const checksJWT = "--as-deployed"

// With a write delay of 10 ms, or of 50 and more, centrifuge holds a lower rate than with these.
var peers = map[string][]string{
	stock:    {"centrifuge"},
	tuned:    {"centrifuge", "--write-delay=25ms"},
	tunedMax: {"centrifuge", "--write-delay=40ms"},
	usual:    {"centrifuge", "--write-delay=25ms", checksJWT},
	raw:      {"raw"},
	bare:     {"bare"},
	streams:  {"streams"},
}

// under gives several contenders the same load. A name that is no peer's is Tidewire's.
func under(l load, names ...string) (cases []variant) {
	for _, name := range names {
		cases = append(cases, variant{name: name, Contender: rig.Contender{Peer: peers[name]}, load: l})
	}
	return cases
}

func ours(detail string, l load) variant { return variant{name: tidewire + ", " + detail, load: l} }

func (v variant) followedBy(instances int) variant {
	v.Followers = instances
	return v
}

func (v variant) withTLS() variant {
	v.name, v.TLS = v.name+", TLS", true
	return v
}

func (b *bench) scenarios() []scenario {
	return []scenario{
		b.broadcast(), b.smallRooms(), b.idle(), b.backlog(), b.latency(), b.storm(), b.stalled(), b.mongod(),
		b.kinds(), b.growth(), b.redis(), b.queries(), b.neighbours(), b.bulk(), b.fewerBytes(), b.joins(), b.channels(),
	}
}

func (b *bench) broadcast() scenario {
	l := load{clients: b.n(5000), rooms: 1, rate: b.n(10)}
	return scenario{
		name: "broadcast", title: fmt.Sprintf("Broadcast to %d clients: the highest rate within a p99", l.clients),
		cases: under(l, tidewire, stock, tuned, tunedMax, usual, raw), measure: searchRates(p99Limits...),
		judge: func(s *report.Scenario) {
			for _, limit := range p99Limits {
				held := func(name string) float64 { return s.Median(name, heldAt(limit)) }
				s.AtLeast(heldAt(limit)+", against centrifuge's best", held(tidewire)/max(held(stock), held(tuned), held(tunedMax), held(usual)), 10)
			}
		},
	}
}

func (b *bench) smallRooms() scenario {
	l := load{clients: 10 * b.n(1000), rooms: b.n(1000), rate: b.n(2000)}
	return scenario{
		name: "rooms", title: fmt.Sprintf("%d rooms of 10, at %d writes/s", l.rooms, l.rate),
		cases: under(l, tidewire, stock, tuned, usual, raw), measure: warmed(cost),
		judge: func(s *report.Scenario) {
			cpu := func(name string) float64 { return s.Median(name, cpuPerDelivery) }
			s.AtMost("CPU, against centrifuge's best", cpu(tidewire)/min(cpu(stock), cpu(tuned)), 1)
			s.AtMost("CPU, against the raw socket (an aim)", cpu(tidewire)/cpu(raw), 1.2)
			s.AtMost("p99, against centrifuge's best", s.Median(tidewire, p99)/min(s.Median(stock, p99), s.Median(tuned, p99)), 1)
			s.AtMost("time to join, against centrifuge with JWTs", s.Median(tidewire, joinSeconds)/s.Median(usual, joinSeconds), 1)
		},
	}
}

func (b *bench) idle() scenario {
	l := load{clients: 10 * b.n(1000), rooms: b.n(1000)}
	cases := under(l, tidewire, tuned, stock)
	ourTLS, theirTLS := cases[0].withTLS(), cases[1].withTLS()
	return scenario{
		name: "idle", title: fmt.Sprintf("%d idle connections, in rooms of 10", l.clients),
		cases: append(cases, ourTLS, theirTLS), measure: idleMemory,
		judge: func(s *report.Scenario) {
			s.AtMost("resident KiB each", s.Median(tidewire, idleResident), 6)
			s.AtMost("with TLS, against centrifuge's", s.Median(ourTLS.name, idleResident)/s.Median(theirTLS.name, idleResident), 1)
		},
	}
}

func (b *bench) backlog() scenario {
	l := load{clients: b.n(10), rooms: b.n(10), rate: b.n(100), stored: b.n(30_000)}
	return scenario{
		name: "backlog", title: fmt.Sprintf("Draining a backlog of %d updates", l.stored),
		cases: under(l, tidewire, bare), measure: drain, local: true,
		judge: func(s *report.Scenario) {
			s.AtLeast("rate, against the bare reader", s.Median(tidewire, drainRate)/s.Median(bare, drainRate), 0.8)
		},
	}
}

func (b *bench) latency() scenario {
	l := load{clients: 1, rooms: 1, rate: 50}
	follower := ours("through Redis", l).followedBy(1)
	return scenario{
		name: "latency", title: "From write to client, at 50 writes/s",
		cases: append([]variant{follower}, under(l, tidewire, bare)...), measure: warmed(latency),
		judge: func(s *report.Scenario) {
			s.AtMost("median ms above the bare reader", s.Median(follower.name, p50)-s.Median(bare, p50), 2)
			s.AtMost("p99 ms above that through Redis", s.Median(tidewire, p99)-s.Median(follower.name, p99), 1)
		},
	}
}

func (b *bench) storm() scenario {
	l := load{clients: 10 * b.n(1000), rooms: b.n(1000), onLeader: true}
	return scenario{
		name: "storm", title: fmt.Sprintf("%d clients in %d rooms resume on another instance at once", l.clients, l.rooms),
		cases: []variant{under(l, tidewire)[0].followedBy(1)}, measure: storm,
		judge: func(s *report.Scenario) {
			for _, f := range s.Figures {
				if limit, ok := map[string]float64{joinSeconds: 10, resets: 0, cursors: 4}[f.Measure]; ok {
					s.AtMost(f.Measure+", in the worst run", f.Max, limit)
				}
			}
		},
	}
}

func (b *bench) stalled() scenario {
	// The documents are large, so that a stalled client's buffers fill early in the run.
	l := load{clients: 10 * b.n(30), rooms: 1, rate: b.n(200), docBytes: 4000}
	all := ours("all read", l)
	l.stallEvery = 10
	some := ours("one in ten stalls", l)
	return scenario{
		name: "stalled", title: fmt.Sprintf("Broadcast of 4 kB to %d clients, at %d writes/s", l.clients, l.rate),
		cases: []variant{all, some}, measure: warmed(besideStalled),
		judge: func(s *report.Scenario) {
			s.AtMost("the others' p99, against all reading", s.Median(some.name, p99)/s.Median(all.name, p99), 1.2)
		},
	}
}

func (b *bench) mongod() scenario {
	l := load{clients: b.n(1000), rooms: b.n(1000), rate: b.n(200)}
	one, many := ours("one subscriber", l), ours("one for each room", l)
	one.clients = 1
	return scenario{
		name: "mongod", title: fmt.Sprintf("MongoDB's load at %d writes/s to %d rooms", l.rate, l.rooms),
		cases: append([]variant{one, many}, under(l, streams)...), measure: mongodLoad, local: true,
		judge: func(s *report.Scenario) {
			s.AtMost("mongod's CPU, against one subscriber", s.Median(many.name, mongodCPU)/s.Median(one.name, mongodCPU), 1.2)
		},
	}
}

// queries gives each change one delivery. A large case is measured for five windows, which by
// default is one round of progress messages.
func (b *bench) queries() scenario {
	kinds := []struct {
		name, query string
		clients     int
	}{{"equalities", byRoom, 1000}, {"in one tenant", byTenant, 1000}, {"ranges", byRange, 100}}
	var cases []variant
	for _, kind := range kinds {
		few := load{clients: b.n(100), rooms: b.n(100), query: kind.query, rate: b.n(2000)}
		many := load{clients: b.n(kind.clients), each: 100, rooms: 100 * b.n(kind.clients), query: kind.query, rate: few.rate, windows: 5}
		cases = append(cases, ours(fmt.Sprint(few.rooms, " ", kind.name), few), ours(fmt.Sprint(many.rooms, " ", kind.name), many))
	}
	return scenario{
		name: "queries", title: fmt.Sprintf("Distinct queries, at %d writes/s with one delivery each", b.n(2000)),
		cases: cases, measure: warmed(cost), once: true,
		judge: func(s *report.Scenario) {
			for i, kind := range kinds {
				few, many := cases[2*i].name, cases[2*i+1].name
				s.AtMost("CPU per change, many "+kind.name+" against few", s.Median(many, cpuPerDelivery)/s.Median(few, cpuPerDelivery), 1.5)
				s.AtMost("p99 ms, many "+kind.name, s.Median(many, p99), 50)
				s.AtMost("seconds until all are live, many "+kind.name, s.Median(many, joinSeconds), 10)
				s.AtMost("KiB for each of many "+kind.name, (s.Median(many, resident)-s.Median(few, resident))*1024/float64(cases[2*i+1].rooms), 2)
			}
		},
	}
}

func (b *bench) kinds() scenario {
	users := b.n(1000)
	each := func(query string) load {
		return load{clients: users, rooms: users, query: query, rate: b.n(1000), stored: 20 * users}
	}
	return scenario{
		name: "kinds", title: fmt.Sprintf("One query for each of %d users, at %d writes/s", users, b.n(1000)),
		cases:   []variant{ours("filters", each(byRoom)), ours("windows", each(window)), ours("groups", each(group))},
		measure: warmed(cost), once: true,
	}
}

func (b *bench) growth() scenario {
	usual := load{clients: 10 * b.n(100), rooms: b.n(100), rate: b.n(500), stored: 100 * b.n(100), docBytes: 200}
	stored, size, queries, clients := usual, usual, usual, usual
	stored.stored *= 10
	size.docBytes *= 10
	queries.rooms, queries.each = 10*usual.rooms, 10
	clients.clients *= 10
	floor := under(clients, raw, stock, tuned) // what the machine allows
	for i := range floor {
		floor[i].name += ", 10× connections"
	}
	return scenario{
		name: "growth", title: fmt.Sprintf("Ten times %d connections, %d queries or %d documents", usual.clients, usual.rooms, usual.stored),
		cases: append([]variant{
			ours("usual", usual), ours("10× documents", stored), ours("10× document size", size),
			ours("10× queries", queries), ours("10× connections", clients),
		}, floor...),
		measure: warmed(cost), once: true,
	}
}

func (b *bench) redis() scenario {
	rooms := 4 * b.n(50)
	var cases []variant
	for _, followers := range []int{1, 2, 4} {
		cases = append(cases, ours(fmt.Sprint("rooms split over ", followers), load{clients: rooms, rooms: rooms, rate: b.n(500)}).followedBy(followers))
	}
	cases = append(cases, ours("every room on all 4", load{clients: 4 * rooms, rooms: rooms, rate: b.n(500)}).followedBy(4))
	return scenario{
		name: "redis", title: fmt.Sprintf("Redis traffic as followers are added, at %d writes/s", b.n(500)),
		cases: cases, measure: warmed(traffic), once: true,
	}
}
