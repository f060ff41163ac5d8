//go:build unix

package localstack

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// guard starts a shell, in a process group of its own, that runs script once its input is
// closed: by sweep, or by the system when this process dies in any way.
func guard(script string, args ...string) (group int, sweep func(), err error) {
	// A group that loses its parent while a member is paused gets SIGHUP.
	args = append([]string{"-c", `trap '' HUP INT TERM; read -r _; ` + script, "localstack-guard"}, args...)
	shell := exec.Command("/bin/sh", args...) //nolint:noctx // It must outlive every context.
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		return 0, nil, fmt.Errorf("start a shell to clean up after the servers: %w", err)
	}
	return shell.Process.Pid, func() {
		_ = input.Close()
		_ = shell.Wait() // it may have killed itself
	}, nil
}

// guardCommand makes cmd join a guard's group, which the guard kills as a whole.
func guardCommand(cmd *exec.Cmd) (sweep func(), err error) {
	group, sweep, err := guard(`kill -s KILL 0`)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	return sweep, err
}

// guardFolder removes dir. It tries again while the servers that write there are being killed.
func guardFolder(dir string) (sweep func(), err error) {
	_, sweep, err = guard(`for _ in 1 2 3 4 5 6 7 8 9 10; do [ -d "$1" ] || break; sleep 1; rm -rf "$1"; done`, dir)
	return sweep, err
}

func pause(p *os.Process) error  { return p.Signal(syscall.SIGSTOP) }
func resume(p *os.Process) error { return p.Signal(syscall.SIGCONT) }
