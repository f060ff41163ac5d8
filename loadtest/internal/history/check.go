package history

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Guarantee is something that the gateway promises.
type Guarantee string

// The six guarantees, and the promise not to make a client start again without cause.
const (
	Exact    Guarantee = "Exact"
	Ordered  Guarantee = "Ordered"
	Once     Guarantee = "Once"
	Honest   Guarantee = "Honest"
	Whole    Guarantee = "Whole"
	Private  Guarantee = "Private"
	Needless Guarantee = "Needless"
)

// A Violation is a broken guarantee.
type Violation struct { //nolint:errname // The word says it.
	Guarantee Guarantee
	Detail    string
	History   []string // from the subscription's last token to the message at fault
}

func violated(g Guarantee, format string, args ...any) *Violation {
	return &Violation{Guarantee: g, Detail: fmt.Sprintf(format, args...)}
}

func (v *Violation) Error() string {
	return fmt.Sprintf("%s: %s\n  %s", v.Guarantee, v.Detail, strings.Join(v.History, "\n  "))
}

// A claim is what a message says about the history in (from, to]. For a reset or an
// error, to is the time of its arrival.
type claim struct {
	query             *Query
	message, previous *Message
	phase             phase // before the message
	from, to          Position
	received          Position
	hash              uint64        // of the client's result after it
	waited            time.Duration // since the subscription was opened or fell behind
	asked             Position      // where a subscription with no token was opened
	collapses         bool          // it may bring only the net change
}

func (cl *claim) delivers() bool { return cl.message.Type == "changes" || cl.message.Type == "events" }
func (cl *claim) starts() bool   { return cl.message.Type == "ready" && !cl.message.Resumed }

func (cl *claim) crosses(at Position) bool { return cl.from < at && at <= cl.to }

// Check judges the messages that the truth has passed, and returns how many must wait.
func (c *Client) Check() (waiting int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.truth.mu.RLock()
	defer c.truth.mu.RUnlock()
	done := 0
	for ; done < len(c.pending) && c.pending[done].to <= c.truth.through; done++ {
		if broken := c.judge(&c.pending[done]); broken != nil {
			return 0, c.explain(broken, c.pending[done])
		}
	}
	c.pending = slices.Delete(c.pending, 0, done)
	return len(c.pending), nil
}

func (c *Client) judge(cl *claim) *Violation {
	switch m := cl.message; {
	case m.Type == "reset":
		count(&c.tally.Resets, m.Reason, 1)
		if !c.mayReset(cl) {
			return violated(Needless, "nothing called for a reset with %s", m.Reason)
		}
		return nil
	case m.Type == "error":
		count(&c.tally.Errors, m.Code, 1)
		if !c.mayEnd(cl) {
			return violated(Needless, "nothing called for the error %s", m.Code)
		}
		return nil
	case cl.starts():
		c.tally.Snapshots++
	case cl.delivers():
		c.tally.Deliveries++
		c.tally.Changes += len(m.Changes) + len(m.Events)
	case m.Type == "ready" && cl.phase == opening:
		c.tally.Resumes++
	}
	return c.truth.judge(cl)
}

// judge checks a message that has a token.
func (t *Truth) judge(cl *claim) *Violation {
	q, line := cl.query, t.timelines[cl.query]
	if q.Requires != nil && (cl.delivers() || cl.starts()) && t.timelines[q.Requires].at(cl.to).size == 0 {
		return violated(Private, "the grant did not hold at %v", cl.to)
	}
	steps, undone := t.passed(line, cl.from, cl.to)
	if undone && !cl.starts() && !q.stateful() {
		return violated(Honest, "it went on from %v, which a restore undid", cl.from)
	}
	if t.mayBeMisread(cl) {
		return nil
	}
	if !cl.starts() && !q.maySkip() && !cl.collapses {
		if broken := judgeSteps(cl, steps); broken != nil {
			return broken
		}
	}
	if (q.Kind != Feed || cl.delivers()) && cl.hash != line.at(cl.to).hash {
		return violated(Exact, "the client does not have what MongoDB had at %v", cl.to)
	}
	return nil
}

// mayBeMisread reports whether a message stands in undone history, and came after the restore.
// Until a gateway notices that, its reads at undone positions get the restored data.
func (t *Truth) mayBeMisread(cl *claim) bool {
	return slices.ContainsFunc(t.restores, func(r restore) bool { return r.backup < cl.to && cl.to <= r.at && r.at < cl.received })
}

// judgeSteps checks that a subscription which is owed every commit passed only the one it got.
func judgeSteps(cl *claim, passed []step) *Violation {
	if cl.delivers() {
		n := len(passed) - 1
		if n < 0 || passed[n].at != cl.to {
			return violated(Exact, "nothing that the client can see was committed at %v", cl.to)
		}
		if got := len(cl.message.Changes) + len(cl.message.Events); n == 0 && got < passed[0].changes {
			return violated(Whole, "%d of the %d changes at %v came", got, passed[0].changes, cl.to)
		}
		passed = passed[:n]
	}
	switch {
	case len(passed) == 0:
		return nil
	case cl.phase == opening:
		return violated(Once, "the resume left out the commit at %v", passed[0].at)
	default:
		return violated(Honest, "the commit at %v was dropped in silence", passed[0].at)
	}
}

// mostLag is how far a gateway's stream may trail a snapshot.
const mostLag Position = 30 << 32

// streamFrom returns where the commits start that may have caused a reset. A snapshot can be
// ahead of the stream, which then still closes a query that has lists or a time to keep.
func (cl *claim) streamFrom() Position {
	if q := cl.query; q.joins() && !q.stateful() && cl.previous != nil && cl.previous.Type == "ready" {
		return cl.from - min(cl.from, mostLag)
	}
	return cl.from
}

func (c *Client) mayReset(cl *claim) bool {
	t, q, line := c.truth, cl.query, c.truth.timelines[cl.query]
	switch reason := cl.message.Reason; {
	case q.Kind == Feed:
		return false
	case reason == "initial":
		return cl.previous == nil
	case reason == "collection_changed":
		return slices.ContainsFunc(line.replaced, func(at Position) bool { return cl.streamFrom() < at && at <= cl.to })
	case reason == "access_changed" && q.Restricted && q.In != nil: // the list is the grant's
		return cl.phase != ready && slices.ContainsFunc(line.moved, cl.crosses) || t.excused(reason, cl.from, cl.to)
	case reason == "access_changed":
		return t.lapsed(cl) || q.Requires != nil && t.excused(reason, cl.from, cl.to)
	case reason == "history_lost" && q.Ago > 0 && cl.phase == opening && cl.from%clockStep == 0:
		return true // a tick during an election looks like one that a restore undid
	case reason == "too_far_behind" && (cl.phase == staging || q.joins() || q.stateful()) && t.restored(cl):
		return true // it was reading at a position that the restore took away
	case reason == "too_far_behind" && cl.phase != ready:
		if q.stateful() {
			return cl.waited >= c.patience || len(line.between(cl.from, cl.to)) > 0
		}
		return cl.waited >= c.patience || slices.ContainsFunc(line.moved, cl.crosses)
	default:
		return t.excused(reason, cl.streamFrom(), cl.to)
	}
}

func (c *Client) mayEnd(cl *claim) bool {
	switch code := cl.message.Code; code {
	case "unavailable":
		return cl.message.Retry
	case "limit_exceeded": // a snapshot whose position a restore has taken away
		return cl.message.Retry && c.truth.restored(cl)
	case "forbidden":
		return c.truth.lapsed(cl)
	default:
		return cl.query.Kind == Feed && c.truth.excused(code, cl.from, cl.to)
	}
}

// restored reports whether there is a restore in the claim's history.
func (t *Truth) restored(cl *claim) bool {
	return slices.ContainsFunc(t.restores, func(r restore) bool { return cl.crosses(r.at) })
}

// lapsed reports whether the grant failed to hold at some point of the claim's history.
func (t *Truth) lapsed(cl *claim) bool {
	if cl.query.Requires == nil {
		return false
	}
	line, from := t.timelines[cl.query.Requires], max(cl.from, cl.asked)
	return line.at(from).size == 0 || slices.ContainsFunc(line.between(from, cl.to), func(s step) bool { return s.size == 0 })
}

// CaughtUp returns nil if every subscription is ready and has been checked up to a
// position. One whose grant can lapse may also be closed.
func (c *Client) CaughtUp(to Position) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.truth.mu.RLock()
	defer c.truth.mu.RUnlock()
	if c.truth.through < to || len(c.pending) > 0 && c.pending[0].to <= to {
		return errors.New("the checker is behind")
	}
	if len(c.subs) == 0 {
		return fmt.Errorf("%s has not subscribed", c.name)
	}
	for _, s := range c.subs {
		line := c.truth.timelines[s.Query]
		switch owed := line.between(s.at, to); {
		case s.phase == closed && s.Requires != nil:
		case s.phase != ready:
			return fmt.Errorf("%s, %s: not ready, at %v", c.name, s.Name, s.at)
		case len(owed) > 0 && (!s.maySkip() && !c.collapses(s) || s.hash != line.at(to).hash):
			return fmt.Errorf("%s, %s: at %v, and lacks the commit at %v", c.name, s.Name, s.at, owed[0].at)
		}
	}
	return nil
}

// explain adds the shortest history that shows a violation: the subscription's last
// token, the commits since that concern it, and the message at fault.
func (c *Client) explain(v *Violation, cl claim) *Violation {
	const mostCommits = 8
	t, q := c.truth, cl.query
	say := func(format string, args ...any) { v.History = append(v.History, fmt.Sprintf(format, args...)) }
	v.Detail = fmt.Sprintf("%s, %s: %s", c.name, q.Name, v.Detail)
	if cl.previous != nil {
		say("received  %v", cl.previous)
	}
	if cl.starts() && q.Kind != Feed && cl.to <= t.through {
		want, got := t.result(q, cl.to), cl.message.Docs
		say("missing   %s", few(without(want, got)))
		say("extra     %s", few(without(got, want)))
	} else {
		steps := t.timelines[q].between(cl.from, cl.to)
		for _, s := range steps[:min(len(steps), mostCommits)] {
			if i := slices.IndexFunc(t.log, func(c commit) bool { return c.at == s.at }); i >= 0 {
				say("committed at %v %s", s.at, few(t.log[i].writes))
			} else {
				say("ticked at %v", s.at)
			}
		}
		if len(steps) > mostCommits {
			say("committed %d more", len(steps)-mostCommits)
		}
	}
	say("received  %v", cl.message)
	return v
}

func without(rows, others []Row) []Row {
	return slices.DeleteFunc(slices.Clone(rows), func(row Row) bool { return slices.Contains(others, row) })
}
