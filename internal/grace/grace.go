// Package grace owns the one way in which a MongoDB call is cancelled.
//
// Cancelling a call in flight closes its connection and can leave its cursor
// open on the server for ten minutes. Most calls are about to return anyway, so
// they get a moment to do so.
package grace

import (
	"context"
	"time"
)

const period = time.Second

// Context returns a context that ends a moment after ctx does, or at cancel.
func Context(ctx context.Context) (_ context.Context, cancel func()) {
	late, cancelLate := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(period, cancelLate) })
	return late, func() {
		stop()
		cancelLate()
	}
}

// Within gives a call a time limit that the driver does not see as a deadline.
// Under a deadline it repeats a failed read without pause or end, and not just once.
func Within(ctx context.Context, limit time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(limit, func() { cancel(context.DeadlineExceeded) }).Stop()
	err := call(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Close closes a cursor even if ctx has ended. A failure is of no use to the
// caller: the server times the cursor out.
func Close(ctx context.Context, cursor interface{ Close(context.Context) error }) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), period)
	defer cancel()
	_ = cursor.Close(ctx)
}
