package localstack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

// A Command says how to run a program, and how to tell that it is up.
type Command struct {
	Path   string
	Args   []string
	Env    []string                    // added to this process's environment
	Dir    string                      // the working folder
	Output io.Writer                   // if set, gets all of stdout and stderr
	Ready  func(context.Context) error // if set, is polled until it returns nil
}

// A Process is a program that can be killed, frozen and run again. It does not get the
// terminal's Ctrl-C, so that its owner can stop things in order. Its methods are safe for
// concurrent use.
type Process struct {
	command Command
	output  tail

	mu      sync.Mutex
	current *run
}

// A run is one life of a Process.
type run struct {
	process *os.Process
	exited  chan struct{}
	err     error // set before exited is closed
}

// Start runs a program and waits until it is ready. The context bounds only that wait.
func Start(ctx context.Context, cmd Command) (*Process, error) {
	p := &Process{command: cmd}
	if err := p.Restart(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

// Restart kills the process if it still runs, runs the same command again, and waits until it is ready.
func (p *Process) Restart(ctx context.Context) error {
	if err := p.launch(); err != nil {
		return err
	}
	if err := p.await(ctx); err != nil {
		p.Kill()
		return err
	}
	return nil
}

// Kill ends the process at once, as a crash would, and waits until it is gone.
func (p *Process) Kill() { p.run().kill() }

// Pause freezes the process. Its sockets stay open, and nothing answers on them.
func (p *Process) Pause() error { return pause(p.run().process) }

// Resume undoes Pause.
func (p *Process) Resume() error { return resume(p.run().process) }

// Signal sends a signal to the process.
func (p *Process) Signal(sig os.Signal) error { return p.run().process.Signal(sig) }

// Wait waits for the process to exit. A status other than 0 is an *exec.ExitError.
func (p *Process) Wait(ctx context.Context) error {
	r := p.run()
	select {
	case <-r.exited:
		return r.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// PID returns the id of the latest run.
func (p *Process) PID() int { return p.run().process.Pid }

// Output returns the last few kilobytes that the process printed.
func (p *Process) Output() string { return p.output.String() }

func (p *Process) run() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

func (p *Process) launch() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != nil {
		p.current.kill()
	}

	cmd := exec.Command(p.command.Path, p.command.Args...) //nolint:noctx // It runs until Kill.
	cmd.Dir = p.command.Dir
	cmd.Env = append(cmd.Environ(), p.command.Env...)
	cmd.Stdout = &p.output
	if p.command.Output != nil {
		cmd.Stdout = io.MultiWriter(&p.output, p.command.Output)
	}
	cmd.Stderr = cmd.Stdout
	cmd.WaitDelay = time.Second // a child of its own may still hold the output open

	sweep, err := guardCommand(cmd)
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		sweep()
		return err
	}
	r := &run{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		defer close(r.exited)
		defer sweep()
		r.err = cmd.Wait()
	}()
	p.current = r
	return nil
}

func (p *Process) await(ctx context.Context) error {
	if p.command.Ready == nil {
		return nil
	}
	r := p.run()
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel(nil)
	watcher.Go(func() {
		select {
		case <-r.exited:
			cancel(errors.Join(errExited, r.err))
		case <-ctx.Done():
		}
	})
	if err := poll(ctx, filepath.Base(p.command.Path), p.command.Ready); err != nil {
		if errors.Is(err, context.Canceled) && !errors.Is(err, errExited) {
			return err
		}
		return fmt.Errorf("%w\nits last output:\n%s", err, p.Output())
	}
	return nil
}

var errExited = errors.New("it exited")

func (r *run) kill() {
	_ = r.process.Kill() // fails only if it has exited
	<-r.exited
}

const tailBytes = 8 << 10

// A tail keeps the end of what is written to it.
type tail struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buf.Write(p)
	t.buf.Next(max(0, t.buf.Len()-tailBytes))
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.buf.String()
}
