package fanout

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidewire/tidewire/internal/route"
)

var allOfA = []route.Key{{Collection: "a"}}

// startWith is start for a user who may or may not read the oplog.
func (f *fleet) startWith(oplog bool) *node {
	f.t.Helper()
	n := f.add()
	n.db.noOplog = !oplog
	n.run()
	f.await(5*time.Second, f.steady)
	return n
}

// settle lets a moment pass, so that the next write has another wall time.
func (f *fleet) settle() {
	f.t.Helper()
	time.Sleep(tickInterval)
	f.await(10*time.Second, f.steady)
}

// story returns what n has delivered: "lost", or the collection of a write.
func (n *node) story() (story []string) {
	for _, b := range n.batches() {
		for _, c := range b.Commits {
			if change := c.Changes[0]; change.Kind == Lost {
				story = append(story, "lost")
			} else {
				story = append(story, change.Collection)
			}
		}
	}
	return story
}

func (n *node) expectStory(want ...string) {
	n.fleet.t.Helper()
	if got := n.story(); !slices.Equal(got, want) {
		n.fleet.t.Errorf("%s delivered %q, want %q", n.id, got, want)
	}
}

// passOldHistory stands for the no-op of confirmedWrite, which the driver's cluster time
// puts after all of the old history.
func (f *fleet) passOldHistory() {
	f.skew = 0
	f.commit(insert("other", 0))
}

// eachRestore runs a test with and without the oplog, and with each clock of the restored cluster.
func eachRestore(t *testing.T, test func(f *fleet, oplog bool, skew time.Duration)) {
	for _, oplog := range []bool{true, false} {
		for _, skew := range []time.Duration{0, time.Hour, -time.Hour} {
			t.Run(fmt.Sprint("oplog ", oplog, ", clock ", skew), func(t *testing.T) {
				inFleet(t, 1, func(f *fleet) { test(f, oplog, skew) })
			})
		}
	}
}

func TestRestoreIsReportedOnceByLeaderAndFollower(t *testing.T) {
	eachRestore(t, func(f *fleet, oplog bool, skew time.Duration) {
		nodes := []*node{f.startWith(oplog), f.startWith(oplog)}
		interests := []*Interest{nodes[0].Follow(allOfA), nodes[1].Follow(allOfA)}
		f.settle()
		backup := len(f.oplog.all())
		undone := f.commit(insert("a", 1))
		f.settle()
		issued := interests[1].Stamp(undone)

		f.skew = skew
		f.restart(backup)
		time.Sleep(staleAfter + 2*time.Second)
		if skew < 0 {
			for _, n := range nodes {
				if !n.Status().Stale && !slices.Contains(n.story(), "lost") {
					f.t.Errorf("%s says neither stale nor lost", n.id)
				}
			}
		}
		f.passOldHistory()
		f.settle()
		restored := f.commit(insert("a", 2))
		f.settle()

		fresh := f.startWith(oplog)
		for i, n := range nodes {
			n.expectStory("a", "lost", "a")
			if _, err := interests[i].Scan(n.ctx, undone-1, undone); !errors.Is(err, ErrHistoryLost) {
				f.t.Errorf("one who lags in the old history got %v", err)
			}
			for _, verifier := range f.nodes {
				for _, stamp := range []Stamp{issued, interests[i].Stamp(undone)} {
					if err := verifier.Verify(n.ctx, stamp, undone); !errors.Is(err, ErrHistoryLost) {
						f.t.Errorf("%s answers %v to a token from the old history", verifier.id, err)
					}
				}
			}
			if err := fresh.Verify(n.ctx, interests[i].Stamp(restored), restored); err != nil {
				f.t.Errorf("a token from the new history: %v", err)
			}
		}
	})
}

// The new leader's batches leave no gap, and the follower never reads the stream itself.
func TestFollowerChecksALeaderThatStartedAfterTheRestore(t *testing.T) {
	for _, oplog := range []bool{true, false} {
		inFleet(t, 1, func(f *fleet) {
			leader, follower := f.startWith(oplog), f.startWith(oplog)
			follower.Follow(allOfA)
			f.settle()
			backup := len(f.oplog.all())
			f.commit(insert("a", 1))
			f.settle()

			follower.broker.freeze(tickInterval * 3) // so that it does not take the lease
			leader.Resign()
			f.stop(leader)
			f.skew = -time.Hour
			f.restart(backup)
			successor := f.add()
			successor.db.noOplog = !oplog
			successor.run()
			time.Sleep(tickInterval * 4)
			f.skew = 0
			f.commit(insert("a", 2))
			f.settle()
			follower.expectStory("a", "lost")
		})
	}
}

// While a fleet moves to a restored copy, both clusters have instances on one Redis.
func TestLeaderOnAnotherClusterIsNotFollowed(t *testing.T) {
	for _, oplog := range []bool{true, false} {
		inFleet(t, 1, func(f *fleet) {
			f.startWith(oplog).Follow(allOfA)
			f.settle()
			other := &fleet{t: f.t, dice: f.dice, oplog: &memoryOplog{dice: f.dice, writes: f.oplog.all(), cursors: map[string]int{}}}
			other.restart(len(f.oplog.all()))
			time.Sleep(time.Second)
			f.commit(insert("a", 1))
			time.Sleep(time.Second)
			other.commit(insert("other", 1))

			moved := f.add()
			moved.db.oplog, moved.db.noOplog = other.oplog, !oplog
			moved.run().Follow([]route.Key{{Collection: "a"}, {Collection: "b"}})
			for range 3 {
				time.Sleep(time.Second)
				f.commit(insert("a", 1))
				other.commit(insert("b", 1))
			}
			time.Sleep(5 * time.Second)
			moved.expectStory("b", "b", "b")
		})
	}
}

func TestOplogShowsUndoneWritesThatNoStreamSaw(t *testing.T) {
	for _, skew := range []time.Duration{0, -time.Hour} {
		inFleet(t, 1, func(f *fleet) {
			n := f.startWith(true)
			backup := len(f.oplog.all())
			time.Sleep(time.Second)
			undone := f.commit(insert("a", 1))
			time.Sleep(2 * auditInterval)
			stamp := n.Follow(allOfA).Stamp(undone)
			f.settle()
			f.skew = skew
			f.restart(backup)
			f.passOldHistory()
			f.settle()
			n.expectStory("lost")
			if err := f.startWith(true).Verify(n.ctx, stamp, undone); !errors.Is(err, ErrHistoryLost) {
				f.t.Errorf("got %v for a token", err)
			}
		})
	}
}

func TestATimeDuringAnElectionIsNoUndoneWrite(t *testing.T) {
	inFleet(t, 1, func(f *fleet) {
		time.Sleep(2 * time.Second)
		during := Before(time.Now())
		time.Sleep(2 * time.Second)
		f.restart(len(f.oplog.all()))
		n := f.startWith(true)
		if err := n.Verify(n.ctx, Stamp{}, during); err != nil {
			f.t.Errorf("got %v for a time", err)
		}
		if err := n.Verify(n.ctx, Stamp{}, during+1); !errors.Is(err, ErrHistoryLost) {
			f.t.Errorf("got %v for a write that the oplog lacks", err)
		}
	})
}

func TestSnapshotAheadOfTheStreamIsChecked(t *testing.T) {
	for _, others := range []int{0, 1, 2 * maxShown} { // snapshots before the backup, and after the restore
		for _, want := range [][]string{{"lost"}, nil} {
			t.Run(fmt.Sprint(others, " others, ", want), func(t *testing.T) {
				inFleet(t, 1, func(f *fleet) { snapshotBesideAStuckStream(f, others, want) })
			})
		}
	}
}

func snapshotBesideAStuckStream(f *fleet, others int, want []string) {
	n := f.startWith(true)
	time.Sleep(auditInterval / 4)
	edit := func(change func([]write) []write) {
		f.oplog.mu.Lock()
		defer f.oplog.mu.Unlock()
		f.oplog.writes = change(slices.Clone(f.oplog.writes)) // wakes no cursor
	}
	snapshots := func(count int) {
		for range count {
			time.Sleep(handoverTime + time.Millisecond)
			edit(func(all []write) []write {
				next := all[len(all)-1]
				next.at, next.opensTerm, next.scanTime = next.at+1, false, time.Hour
				return append(all, next)
			})
			if _, err := n.Now(n.ctx); err != nil {
				f.t.Fatal(err)
			}
		}
	}
	n.db.auditless.Store(true) // the audit could notice it too, but only by luck
	snapshots(others)
	kept := len(f.oplog.all())
	if snapshots(1); want == nil {
		kept++
	}
	n.db.cut(2 * time.Second)
	time.Sleep(time.Second)
	f.restart(kept)
	time.Sleep(time.Second)
	snapshots(others)
	edit(func(all []write) []write {
		for i := range all {
			all[i].scanTime = 0
		}
		return all
	})
	n.db.auditless.Store(false)
	f.await(time.Minute, f.steady)
	f.settle()
	n.expectStory(want...)
}

func TestStormOfTokensSharesItsReads(t *testing.T) {
	inFleet(t, 1, func(f *fleet) {
		const each = 500
		type token struct {
			stamp  Stamp
			at     Position
			undone bool
		}
		old := f.startWith(true)
		interest := old.Follow(allOfA)
		f.settle()
		var tokens []token
		issue := func(undone bool) {
			for range each {
				time.Sleep(time.Millisecond)
				at := f.commit(insert("a", 1))
				synctest.Wait()
				tokens = append(tokens, token{interest.Stamp(at), at, undone}, token{Stamp{}, at, undone})
			}
		}
		issue(false)
		backup := len(f.oplog.all())
		issue(true)
		f.kill(old)
		time.Sleep(time.Second)
		f.restart(backup)

		n := f.startWith(true)
		before := n.db.lookups.Load()
		var storm sync.WaitGroup
		for _, i := range f.dice.rng.Perm(len(tokens)) {
			storm.Go(func() {
				token := tokens[i]
				if err := n.Verify(n.ctx, token.stamp, token.at); (err != nil) != token.undone {
					f.t.Errorf("%+v: got %v", token, err)
				}
			})
		}
		storm.Wait()
		if reads := n.db.lookups.Load() - before; reads > 100 {
			f.t.Errorf("%d tokens cost %d reads", len(tokens), reads)
		}
	})
}

func TestViewIsLookedForOnceWhileItsCollectionIsFollowed(t *testing.T) {
	inFleet(t, 1, func(f *fleet) {
		n := f.start()
		ask := func(wantListings int64) {
			f.t.Helper()
			for room := range 10 {
				w := n.follow("a", room)
				if is, err := w.IsView(n.ctx, "a"); is || err != nil {
					f.t.Fatal(is, err)
				}
				n.release(w)
			}
			if got := n.db.listings.Load(); got != wantListings {
				f.t.Errorf("%d listings, want %d", got, wantListings)
			}
		}
		ask(1)
		time.Sleep(f.limits.HistoryTime + time.Second) // its events are no longer read
		ask(2)
	})
}

func TestStampsKeepTheirLayout(t *testing.T) {
	l := landmark{changeEvent, positionOf(1798371256, 2), wallSum(time.UnixMilli(1798371256249))}
	stamp := newStamp(0x01020305, l)
	if got, want := fmt.Sprintf("%x", stamp[:]), "010203056b30f7b8000000020247a7b9"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if stamp.landmark() != l || stamp.epoch() != 0x01020305 {
		t.Errorf("%x reads as %d, %+v", stamp, stamp.epoch(), stamp.landmark())
	}
}

func TestStampingDoesNotAllocate(t *testing.T) {
	i := &Interest{epoch: newEpoch(0, landmark{changeEvent, 7, 1})}
	if allocs := testing.AllocsPerRun(10, func() { i.Stamp(8) }); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
