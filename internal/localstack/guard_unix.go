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

// guardFolder removes dir, after a pause in which the servers that write there are killed.
func guardFolder(dir string) (sweep func(), err error) {
	_, sweep, err = guard(`if [ -d "$1" ]; then sleep 1; rm -rf "$1"; fi`, dir)
	return sweep, err
}

func pause(p *os.Process) error  { return p.Signal(syscall.SIGSTOP) }
func resume(p *os.Process) error { return p.Signal(syscall.SIGCONT) }
