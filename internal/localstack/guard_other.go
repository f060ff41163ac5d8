//go:build !unix

package localstack

import (
	"errors"
	"os"
	"os/exec"
)

// Without Unix process groups and signals, only Stop cleans up, and nothing can be paused.

func guardCommand(*exec.Cmd) (sweep func(), err error) { return func() {}, nil }
func guardFolder(string) (sweep func(), err error)     { return func() {}, nil }

func pause(*os.Process) error  { return errors.ErrUnsupported }
func resume(*os.Process) error { return errors.ErrUnsupported }
