package main

import (
	"fmt"
	"os"
	"os/exec"
	"time"
)

// timeout is how long a process may take to start, answer or end.
const timeout = 5 * time.Minute

// process is a child whose output goes to a log.
type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
	exit   error // set before exited closes
}

func spawn(cmd *exec.Cmd, log string) *process {
	file := must(os.Create(log))
	defer func() { _ = file.Close() }()
	cmd.Stdout, cmd.Stderr = file, file
	check(cmd.Start())
	p := &process{cmd: cmd, log: log, exited: make(chan struct{})}
	go func() {
		p.exit = cmd.Wait()
		close(p.exited)
	}()
	return p
}

func (p *process) pid() int { return p.cmd.Process.Pid }

func (p *process) output() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

// explain adds the command and the end of its output to an error.
func (p *process) explain(err error) error {
	if err == nil {
		return nil
	}
	text := p.output()
	return fmt.Errorf("%v: %w\n%s", p.cmd, err, text[max(0, len(text)-3000):])
}

func (p *process) wait() error {
	select {
	case <-p.exited:
	case <-time.After(timeout):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
	return p.explain(p.exit)
}

// stop signals the process, if it is still there, and waits for it.
func (p *process) stop(signal os.Signal) error {
	_ = p.cmd.Process.Signal(signal)
	return p.wait()
}
