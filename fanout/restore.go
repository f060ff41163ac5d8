package fanout

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/grace"
	"github.com/tidewire/tidewire/internal/outage"
	"github.com/tidewire/tidewire/internal/wake"
)

const (
	// auditInterval is how far the landmark may trail where the oplog can be read.
	auditInterval = time.Second
	// checkTimeout bounds a check that is tried again if it fails.
	checkTimeout = 5 * time.Second
	// handoverTime is less than any restore takes. A cursor that answers this soon
	// after the one that it replaces reads the same history.
	handoverTime = 250 * time.Millisecond
)

var errReplaced = errors.New("MongoDB's history has been replaced")

// detector finds out when MongoDB's history is replaced, as it is by a restore.
//
// No cursor outlives a restore. So nothing is taken from a new cursor, be it this
// instance's or the leader's, until MongoDB has shown that it still holds the
// latest landmark and the position. An election, a restart and a rollback all pass
// that check, because both were committed by a majority.
//
// Its methods are safe for concurrent use.
type detector struct {
	verifier
	log     *slog.Logger
	history *history

	ended   wake.Signal               // the current epoch has
	epochs  chan *epoch               // offers the pump one to go on with
	cursor  atomic.Uint64             // names the cursors that are known to read one history
	replied atomic.Pointer[time.Time] // when one of them last did; nil after a failure

	shown shown

	lastWrite atomic.Uint64 // a Position, as last probed
	probed    wake.Signal
}

func newDetector(db database, c *clock, h *history, log *slog.Logger) *detector {
	d := &detector{
		verifier: verifier{db: db, committed: c, written: &clock{db: confirmedWrites{db}}},
		log:      log, history: h, epochs: make(chan *epoch),
	}
	c.onReading = func(at Position, asked time.Time) { d.shown.add(at, asked, h.position()) }
	return d
}

// run does the detector's own work until ctx ends. Call start first.
func (d *detector) run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { d.written.run(ctx) })
	wg.Go(func() { d.audit(ctx) })
	d.renew(ctx)
}

// start gives the first epoch its landmark.
func (d *detector) start(ctx context.Context) error {
	first, err := d.firstLandmark(ctx)
	d.history.epoch.Load().advance(first)
	return err
}

func (d *detector) firstLandmark(ctx context.Context) (l landmark, err error) {
	err = grace.Within(ctx, checkTimeout, func(ctx context.Context) (err error) {
		if l, err = d.db.lastEntry(ctx); errors.Is(err, errNoOplog) {
			l, err = d.db.anyCollection(ctx)
		}
		return err
	})
	return l, err
}

// confirm returns errReplaced, and ends the epoch, if MongoDB lacks what this
// instance has seen.
func (d *detector) confirm(ctx context.Context) error {
	d.forget()
	e := d.history.epoch.Load()
	at := d.history.position()
	err := d.check(ctx, e.landmark(), at, 0)
	if err == nil {
		err = d.checkShown(ctx, at)
	}
	return d.judge(e, err)
}

// checkShown starts with the last reading. That and the first answer for all of the same term between them.
func (d *detector) checkShown(ctx context.Context, reached Position) error {
	all := d.shown.after(reached)
	for _, at := range slices.Concat(all[max(len(all)-1, 0):], all) {
		if err := d.checkShared(ctx, 0, landmark{}, at, reached); err != nil {
			return err
		}
		reached = max(reached, at)
	}
	return nil
}

func (d *detector) judge(e *epoch, err error) error {
	if errors.Is(err, errReplaced) && e.end() {
		d.log.Error("MongoDB's history has been replaced, as by a restore; queries are reset and feeds end", "after", d.history.position())
		d.ended.Broadcast()
	}
	return err
}

// read is reader.read for this instance's own stream. It confirms the history once
// the cursor is open, so that no restore can come between the two.
func (d *detector) read(ctx context.Context, r *reader, sc scope, emit func(Batch) bool) error {
	var refusal error
	first := true
	err := r.read(ctx, sc, func(b Batch) bool {
		now := time.Now()
		if last := d.replied.Load(); first && (last == nil || now.Sub(*last) > handoverTime) {
			if refusal = grace.Within(ctx, sc.patience, d.confirm); refusal != nil {
				return false
			}
			d.cursor.Store(rand.Uint64())
		}
		first = false
		d.replied.Store(&now)
		return emit(b)
	})
	if errors.Is(err, errInterrupted) {
		d.replied.Store(new(time.Now()))
	} else if ctx.Err() == nil {
		d.replied.Store(nil)
	}
	return errors.Join(refusal, err)
}

// audit keeps the landmark recent where the oplog can be read. That covers the
// writes that a client sees only in a snapshot, and a leader that sends no stamps.
func (d *detector) audit(ctx context.Context) {
	var (
		e    *epoch
		seen *landmark
		at   Position
		last landmark
		err  error
	)
	for ctx.Err() == nil {
		// A failed round is repeated as it was: what has arrived since may be from after a restore.
		if err == nil || errors.Is(err, errNoOplog) || e != d.history.epoch.Load() {
			e = d.history.epoch.Load()
			seen, at = e.latest.Load(), d.history.position()
		}
		err = grace.Within(ctx, checkTimeout, func(ctx context.Context) (err error) {
			last, err = d.db.lastEntry(ctx) // first, so that the check vouches for it
			if err == nil {
				err = d.judge(e, d.check(ctx, *seen, at, last.at))
			}
			if err == nil && last.at > seen.at {
				e.latest.CompareAndSwap(seen, new(last)) // a landmark that came meanwhile is unchecked, and stays
			}
			return err
		})
		if errors.Is(err, errNoOplog) {
			sleep(ctx, oplogInterval) // the privilege may yet be granted
		} else {
			sleep(ctx, auditInterval)
		}
		if err == nil {
			d.awaitWrite(ctx, last.at)
		}
	}
}

// noteWrite takes a probe's result.
func (d *detector) noteWrite(at Position) {
	d.lastWrite.Store(uint64(at))
	d.probed.Broadcast()
}

// awaitWrite returns once the oplog is seen to end anywhere else than at a position.
func (d *detector) awaitWrite(ctx context.Context, audited Position) {
	_ = wake.Until(ctx, func() <-chan struct{} {
		if next := d.probed.Next(); Position(d.lastWrite.Load()) == audited && d.history.position() <= audited {
			return next
		}
		return nil
	})
}

// renew offers the pump a new epoch whenever one has ended.
func (d *detector) renew(ctx context.Context) {
	trouble := outage.New(d.log, "the restored MongoDB")
	for {
		err := wake.Until(ctx, func() <-chan struct{} {
			if next := d.ended.Next(); !d.history.epoch.Load().ended() {
				return next
			}
			return nil
		})
		if err != nil {
			return
		}
		e, err := d.nextEpoch(ctx)
		if err != nil {
			trouble.Pause(ctx, err)
			continue
		}
		trouble.End()
		select {
		case d.epochs <- e:
		case <-ctx.Done():
		}
		sleep(ctx, tickInterval) // for the pump to begin it
	}
}

// nextEpoch starts after every position of the last one, since positions never go
// back. A restored cluster whose clock is behind learns the time from the driver,
// and passes it with the no-op that confirmedWrite causes.
func (d *detector) nextEpoch(ctx context.Context) (*epoch, error) {
	first, err := d.firstLandmark(ctx) // before the start, so that it cannot be of a later history
	if err != nil {
		return nil, err
	}
	if _, err := d.written.now(ctx); err != nil {
		return nil, err
	}
	start, err := d.committed.now(ctx)
	if err == nil && start <= d.history.position() {
		err = errors.New("its cluster time is behind the one before the restore")
	}
	return newEpoch(start, first), err
}

// beginEpoch leaves the replaced history behind, and tells the consumer so.
func (p *pump) beginEpoch(ctx context.Context, e *epoch) {
	d := p.detector
	old := d.history.epoch.Load()
	if !old.ended() || e.start <= p.history.position() {
		return // it was offered twice, or another will be
	}
	p.closeStream() // so that no reply from the old history counts as one from the new
	p.ahead, p.aheadSize, p.vetting = nil, 0, vetting{}
	old.next.Store(e)
	p.history.skipTo(e.start) // before e is current, so that no check pairs it with an old position
	d.forget()
	d.replied.Store(nil)
	d.shown.clear()
	d.history.epoch.Store(e)
	d.cursor.Store(rand.Uint64())
	p.onSpan(ctx, span{Batch: Batch{To: e.start}, lost: true})
	p.rescope(ctx)
}
