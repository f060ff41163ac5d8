package history

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

var (
	member  = &Query{Name: "member", Collection: "members", Rooms: Range{1, 1}}
	queries = []*Query{
		{Name: "plain", Collection: "c", Rooms: Range{1, 2}},
		{Name: "window", Kind: Window, Collection: "c", Rooms: Range{1, 2}, Limit: 2},
		{Name: "groups", Kind: Groups, Collection: "c", Rooms: Range{1, 2}},
		{Name: "feed", Kind: Feed, Collection: "c", IDs: Range{1, 2}},
		{Name: "granted", Collection: "c", Rooms: Range{1, 1}, Restricted: true, Requires: member},
		{Name: "listed", Collection: "c", Rooms: Range{1, 2}, In: &Query{Collection: "members", Rooms: Range{1, 2}}},
		{Name: "rows", Collection: "c", Rooms: Range{2, 2}, Restricted: true, In: &Query{Collection: "members", Rooms: Range{1, 2}}},
		{Name: "parent", Collection: "members", Rooms: Range{1, 2}, Related: &Query{Collection: "c", Rooms: Range{1, 1}, Restricted: true}},
	}
	epoch = time.Unix(0, 0)
)

func insert(collection string, doc Row) Write {
	return Write{Op: "insert", Collection: collection, ID: doc.ID, Fields: doc}
}

func update(id int64, set Row) Write {
	return Write{Op: "update", Collection: "c", ID: id, Fields: set}
}

func sampleTruth() *Truth {
	t := NewTruth(queries)
	t.Commit(10, []Write{insert("members", Row{ID: 1, Room: 1}), insert("c", Row{ID: 1, Room: 1, Score: 1})})
	t.Commit(20, []Write{insert("c", Row{ID: 2, Room: 2, Score: 2})})
	t.Commit(30, []Write{update(1, Row{Score: 3})})
	t.Commit(40, []Write{update(1, Row{Score: 4}), update(2, Row{Score: 5})})
	t.Commit(50, []Write{{Op: "delete", Collection: "members", ID: 1}})
	t.Commit(60, []Write{update(1, Row{Score: 6})})
	t.Commit(After(epoch.Add(time.Hour)), nil)
	return t
}

// What a faultless gateway sends for sampleTruth, by query and position. @n is a token.
var faultless = map[string]string{
	"plain10": `{"type":"reset","reason":"initial"}
		{"type":"snapshot","docs":[{"_id":1,"room":1,"score":1}]}
		{"type":"ready","token":@10}`,
	"plain20": `{"type":"changes","token":@20,"changes":[{"op":"add","doc":{"_id":2,"room":2,"score":2}}]}`,
	"plain30": `{"type":"changes","token":@30,"changes":[{"op":"update","doc":{"_id":1,"room":1,"score":3}}]}`,
	"plain40": `{"type":"changes","more":true,"changes":[{"op":"update","doc":{"_id":1,"room":1,"score":4}}]}
		{"type":"changes","token":@40,"changes":[{"op":"update","doc":{"_id":2,"room":2,"score":5}}]}`,

	"window10": `{"type":"reset","reason":"initial"}
		{"type":"snapshot","docs":[{"_id":1,"room":1,"score":1}]}
		{"type":"ready","token":@10}`,
	"window20": `{"type":"changes","token":@20,"changes":[{"op":"add","index":0,"doc":{"_id":2,"room":2,"score":2}}]}`,
	"window30": `{"type":"changes","token":@30,"changes":[{"op":"update","index":0,"doc":{"_id":1,"room":1,"score":3}}]}`,

	"groups10": `{"type":"reset","reason":"initial"}
		{"type":"snapshot","docs":[{"_id":1,"score":1,"count":1}]}
		{"type":"ready","token":@10}`,
	"groups20": `{"type":"changes","token":@20,"changes":[{"op":"add","doc":{"_id":2,"score":2,"count":1}}]}`,
	"groups30": `{"type":"changes","token":@30,"changes":[{"op":"update","doc":{"_id":1,"score":3,"count":1}}]}`,

	"feed10": `{"type":"ready","token":@10}`,
	"feed20": `{"type":"events","token":@20,"events":[{"operationType":"insert","documentKey":{"_id":2},"fullDocument":{"_id":2,"room":2,"score":2}}]}`,
	"feed30": `{"type":"events","token":@30,"events":[{"operationType":"update","documentKey":{"_id":1},"updateDescription":{"updatedFields":{"score":3}}}]}`,

	"granted10": `{"type":"reset","reason":"initial"}
		{"type":"snapshot","docs":[{"_id":1,"room":1,"score":1}]}
		{"type":"ready","token":@10}`,
	"granted30": `{"type":"changes","token":@30,"changes":[{"op":"update","doc":{"_id":1,"room":1,"score":3}}]}`,
	"granted40": `{"type":"changes","token":@40,"changes":[{"op":"update","doc":{"_id":1,"room":1,"score":4}}]}`,

	// For joinedTruth.
	"listed10": `{"type":"reset","reason":"initial"}
		{"type":"snapshot","docs":[{"_id":1,"room":1,"score":1,"stamp":1,"secret":7}]}
		{"type":"ready","token":@10}`,
	"listed20": `{"type":"changes","token":@20,"changes":[{"op":"update","doc":{"_id":1,"room":1,"score":3,"stamp":2,"secret":7}}]}`,
	"listed30": `{"type":"changes","token":@30,"changes":[{"op":"remove","_id":1},{"op":"add","doc":{"_id":2,"room":2}}]}`,

	"rows10": `{"type":"reset","reason":"initial"}
		{"type":"ready","token":@10}`,

	"parent10": `{"type":"reset","reason":"initial"}
		{"type":"snapshot","docs":[{"_id":1,"room":1,"score":2,"best":{"_id":1,"room":1,"stamp":1},"above":0}]}
		{"type":"ready","token":@10}`,
	"parent20": `{"type":"changes","token":@20,"changes":[{"op":"update","doc":{"_id":1,"room":1,"score":2,"best":{"_id":1,"room":1,"stamp":2},"above":1}}]}`,
	"parent30": `{"type":"changes","token":@30,"changes":[{"op":"update","doc":{"_id":1,"room":2,"score":2,"best":null,"above":0}}]}`,
}

func token(at Position) string {
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint64([]byte{1}, uint64(at)))
}

// play feeds a new client a script. Each step is a key of faultless, "resume", "frugal",
// or a message for the query of the step before.
func play(t *testing.T, truth *Truth, script ...string) (*Client, error) {
	c := NewClient("ann", truth, time.Minute)
	var q *Query
	for _, step := range script {
		if lines, ok := faultless[step]; ok {
			q = queries[slices.IndexFunc(queries, func(q *Query) bool { return strings.HasPrefix(step, q.Name) })]
			if step == q.Name+"10" {
				c.Subscribe(q, false, epoch)
			}
			step = lines
		} else if step == "frugal" {
			c.Frugal = true
			continue
		} else if step == "resume" {
			c.Disconnect()
			c.Subscribe(q, true, epoch)
			continue
		}
		for line := range strings.Lines(step) {
			line = regexp.MustCompile(`@\d+`).ReplaceAllStringFunc(line, func(at string) string {
				n, _ := strconv.Atoi(at[1:])
				return strconv.Quote(token(Position(n)))
			})
			m := &Message{ID: q.Name}
			if err := json.Unmarshal([]byte(line), m); err != nil {
				t.Fatal(err)
			}
			if err := c.Receive(m, epoch); err != nil {
				return c, err
			}
		}
	}
	_, err := c.Check()
	return c, err
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	const (
		resumed  = `{"type":"ready","token":@30,"resumed":true}`
		half     = `{"type":"changes","token":@40,"changes":[{"op":"update","doc":{"_id":1,"room":1,"score":4}}]}`
		other    = `{"type":"changes","token":@40,"changes":[{"op":"update","doc":{"_id":2,"room":2,"score":5}}]}`
		tooFar   = `{"type":"reset","reason":"too_far_behind"}`
		progress = `{"type":"progress","token":@35}`
	)
	altered := func(step, old, replacement string) string {
		return strings.Replace(faultless[step], old, replacement, 1)
	}
	patch := func(at int, path string, value int) string {
		return fmt.Sprintf(`{"type":"changes","token":@%d,"changes":[{"op":"update","_id":1,"patch":[{"op":"replace","path":%q,"value":%d}]}]}`, at, path, value)
	}
	hashed := altered("window20", `"index":0`, `"index":0,"hash":"22222222"`)
	byDigest := func(order string) string {
		return tooFar + `
			{"type":"snapshot","docs":[{"_id":1,"room":1,"score":3}],"hashes":["11111111"]}
			{"type":"keep","order":"` + order + `"}
			{"type":"ready","token":@30}`
	}
	net := altered("plain30", `[{`, `[{"op":"add","doc":{"_id":2,"room":2,"score":2}},{`)
	for _, tc := range []struct {
		name   string
		want   Guarantee
		script []string
	}{
		{"nothing wrong", "", []string{
			"plain10", "window10", "groups10", "feed10", "granted10", "plain20", "window20", "groups20", "feed20",
			"plain30", "window30", "groups30", "feed30", "granted30", progress, "plain40", "granted40", `{"type":"error","code":"forbidden"}`,
		}},
		{"a whole resume", "", []string{"plain10", "resume", "plain20", "plain30", resumed}},
		{"a window that changed is reset", "", []string{"window10", "resume", tooFar}},

		{"a patch", "", []string{"frugal", "plain10", "plain20", patch(30, "/score", 3)}},
		{"a resume that collapses", "", []string{"frugal", "plain10", "resume", net, resumed}},
		{"a digest", "", []string{"frugal", "window10", hashed, "resume", byDigest("1111111122222222")}},

		{"a wrong patch", Exact, []string{"frugal", "plain10", "plain20", patch(30, "/score", 9)}},
		{"a hidden field in a patch", Private, []string{"frugal", "granted10", patch(30, "/secret", 7)}},
		{"a collapse that was not asked for", Once, []string{"plain10", "resume", net, resumed}},
		{"live changes that collapse", Honest, []string{"frugal", "plain10", "plain20", "plain40"}},
		{"a digest in the wrong order", Exact, []string{"frugal", "window10", hashed, "resume", byDigest("2222222211111111")}},

		{"a lost change", Honest, []string{"plain10", "plain30"}},
		{"a lost last change", Honest, []string{"plain10", "plain20", progress}},
		{"a lost event", Honest, []string{"feed10", "feed30"}},
		{"a change lost by a window", Exact, []string{"window10", "window30"}},
		{"a change lost by groups", Exact, []string{"groups10", "groups30"}},
		{"a change lost in a resume", Once, []string{"plain10", "resume", "plain20", resumed}},
		{"a feed that starts afresh", Honest, []string{"feed10", "resume", `{"type":"ready","token":@30}`}},

		{"a repeated change", Once, []string{"plain10", "plain20", "plain30", "plain30"}},
		{"an event repeated by a resume", Once, []string{"feed10", "feed20", "resume", "feed20"}},

		{"two commits swapped", Ordered, []string{"plain10", "plain30", "plain20"}},
		{"commits swapped across subscriptions", Ordered, []string{"plain10", "feed10", "plain20", "plain30", "feed20"}},

		{"half a transaction", Whole, []string{"plain10", "plain20", "plain30", half}},
		{"a transaction in two messages", Whole, []string{"plain10", "plain20", "plain30", half, other}},

		{"a wrong value", Exact, []string{"plain10", altered("plain20", `"score":2`, `"score":9`)}},
		{"a wrong event", Exact, []string{"feed10", altered("feed20", `"score":2`, `"score":9`)}},
		{"a wrong place in a window", Exact, []string{"window10", altered("window20", `"index":0`, `"index":1`)}},
		{"a wrong count", Exact, []string{"groups10", altered("groups20", `"count":1`, `"count":2`)}},
		{"a write that was never committed", Exact, []string{"plain10", altered("plain20", "@20", "@15")}},
		{"a snapshot older than its token", Exact, []string{"window10", "resume", tooFar, `{"type":"ready","token":@20}`}},

		{"a row outside the grant", Private, []string{"granted10", faultless["plain20"]}},
		{"a hidden field", Private, []string{"granted10", altered("granted30", `"room"`, `"secret":7,"room"`)}},
		{"an _id outside the grant", Private, []string{"granted10", `{"type":"changes","token":@20,"changes":[{"op":"remove","_id":2}]}`}},
		{"a change after access ended", Private, []string{"granted10", "granted30", "granted40", altered("granted40", "@40", "@60")}},

		{"a reset in place of a replay", Needless, []string{"plain10", "resume", tooFar}},
		{"a reset of a live window", Needless, []string{"window10", tooFar}},
		{"a reset for history that is there", Needless, []string{"plain10", `{"type":"reset","reason":"history_lost"}`}},
		{"a reset for a drop that never was", Needless, []string{"plain10", `{"type":"reset","reason":"collection_changed"}`}},
		{"a refusal with no cause", Needless, []string{"plain10", `{"type":"error","code":"forbidden"}`}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			_, err := play(t, sampleTruth(), tc.script...)
			var got Guarantee
			if v, ok := errors.AsType[*Violation](err); ok {
				got = v.Guarantee
			} else if err != nil {
				t.Fatal(err)
			}
			if got != tc.want {
				t.Errorf("got %v, want a violation of %q", err, tc.want)
			}
		})
	}
}

func TestViolationShowsOnlyWhatFollowedTheLastToken(t *testing.T) {
	_, err := play(t, sampleTruth(), "plain10", "plain20", `{"type":"progress","token":@35}`)
	v, ok := errors.AsType[*Violation](err)
	want := []string{"received  changes at 0.20", "committed at 0.30", "received  progress at 0.35"}
	if !ok || !slices.EqualFunc(v.History, want, strings.HasPrefix) {
		t.Errorf("got %v, want lines that start with %q", err, want)
	}
}

func TestExcuseCoversOnlyItsStretchOfHistory(t *testing.T) {
	for end, excused := range map[Position]bool{5: false, 15: true} {
		truth := NewTruth(queries)
		truth.Excuse("history_lost")(end)
		truth.Commit(10, []Write{insert("c", Row{ID: 1, Room: 1, Score: 1})})
		truth.Commit(After(epoch), nil)
		c, err := play(t, truth, "plain10", `{"type":"reset","reason":"history_lost"}`)
		if (err == nil) != excused || c.Tally().Resets["history_lost"] != 1 {
			t.Errorf("with an excuse up to %v: got %v and %+v", end, err, c.Tally())
		}
	}
}

func TestRestoreMustBeReported(t *testing.T) {
	const (
		resumed  = `{"type":"ready","token":@30,"resumed":true}`
		progress = `{"type":"progress","token":@30}`
		lost     = `{"type":"reset","reason":"history_lost"}`
		misread  = `{"type":"changes","token":@20,"changes":[{"op":"update","doc":{"_id":3,"room":1}}]}`
		behind   = `{"type":"reset","reason":"too_far_behind"}`
		first    = `{"type":"snapshot","docs":[{"_id":1,"room":1,"score":1}]}`
		both     = `{"type":"snapshot","docs":[{"_id":1,"room":1,"score":1},{"_id":2,"room":2,"score":2}]}`
		ready    = `{"type":"ready","token":@30}`
	)
	for _, tc := range []struct {
		name   string
		want   Guarantee
		script []string
	}{
		{"a reset", "", []string{"plain10", "plain20", lost, first, ready}},
		{"an error", "", []string{"feed10", "feed20", `{"type":"error","code":"history_lost"}`}},
		{"a resume from before the backup", "", []string{"plain10", "resume", resumed}},
		{"a misread before the reset", "", []string{"plain10", misread, lost, first, ready}},
		{"a misread with no reset", Honest, []string{"plain10", misread, progress}},
		{"a read that it cuts short", "", []string{"window10", "window20", behind}},
		{"the same reason with no read", Needless, []string{"plain10", "plain20", behind}},
		{"a query that goes on", Honest, []string{"plain10", "plain20", progress}},
		{"a query that resumes", Honest, []string{"plain10", "plain20", "resume", resumed}},
		{"a feed that goes on", Honest, []string{"feed10", "feed20", progress}},
		{"a window that goes on", Exact, []string{"window10", "window20", progress}},
		{"a snapshot from a cache", Exact, []string{"plain10", "plain20", lost, both, ready}},
	} {
		truth := NewTruth(queries)
		truth.Commit(10, []Write{insert("c", Row{ID: 1, Room: 1, Score: 1})})
		truth.Commit(20, []Write{insert("c", Row{ID: 2, Room: 2, Score: 2})})
		truth.Excuse("history_lost")
		truth.Restore(15, 25)
		truth.Commit(After(epoch), nil)
		_, err := play(t, truth, tc.script...)
		if v, _ := errors.AsType[*Violation](err); err == nil && tc.want != "" || err != nil && (v == nil || v.Guarantee != tc.want) {
			t.Errorf("%s: got %v, want a violation of %q", tc.name, err, tc.want)
		}
	}
}

func TestCaughtUp(t *testing.T) {
	for _, name := range []string{"plain", "window", "groups", "feed"} {
		c, err := play(t, sampleTruth(), name+"10", name+"20")
		if err != nil {
			t.Fatal(err)
		}
		if err := c.CaughtUp(29); err != nil {
			t.Errorf("%s has all up to 29: %v", name, err)
		}
		if c.CaughtUp(30) == nil {
			t.Errorf("%s lacks the commit at 30, but counts as caught up", name)
		}
		if c.Disconnect(); c.CaughtUp(29) == nil {
			t.Errorf("%s counts as caught up with no connection", name)
		}
	}
}

// BenchmarkDelivery checks 1,000 commits on one client after another. What it keeps
// must not grow with their number.
func BenchmarkDelivery(b *testing.B) {
	const commits = 1000
	q, truth := queries[0], NewTruth(queries)
	lines := [][]byte{[]byte(`{"type":"reset","reason":"initial"}`), fmt.Appendf(nil, `{"type":"ready","token":%q}`, token(1))}
	for id := int64(2); id < 2+commits; id++ {
		truth.Commit(Position(id), []Write{insert("c", Row{ID: id, Room: 1})})
		lines = append(lines, fmt.Appendf(nil, `{"type":"changes","token":%q,"changes":[{"op":"add","doc":{"_id":%d,"room":1}}]}`, token(Position(id)), id))
	}
	truth.Commit(After(epoch), nil)
	c := NewClient("ann", truth, time.Minute)
	for i := 0; b.Loop(); i = (i + 1) % len(lines) {
		if i == 0 {
			c.Subscribe(q, false, epoch)
		}
		m := &Message{ID: q.Name}
		err := errors.Join(json.Unmarshal(lines[i], m), c.Receive(m, epoch))
		if _, checked := c.Check(); err != nil || checked != nil {
			b.Fatal(err, checked)
		}
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.HeapAlloc), "B-kept")
	runtime.KeepAlive(c)
}
