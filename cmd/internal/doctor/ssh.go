package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
	"unicode"

	"github.com/gpuprof/gpuprof/tracer/node"
)

const (
	// marker parts the answer from whatever a login script has printed.
	marker = "gpuprof-doctor-answer\n"
	// hostTimeout leaves time for NVML to wake every card, and for --bench.
	hostTimeout  = 3 * time.Minute
	maxOutput    = 4 << 20
	maxComplaint = 300

	statusNotFound = 127
	statusOfSSH    = 255
)

// Request is what to run on each host.
type Request struct {
	// Program is tried before the gpuprof on the host's PATH, and WorkDir before the home directory.
	Program, WorkDir string
	Flags            []string
}

// CheckHosts refuses what ssh could take for an option, or pass to a ProxyCommand's shell.
func CheckHosts(hosts []string) error {
	foreign := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-@:/[]%+", r)
	}
	for _, host := range hosts {
		if host == "" || host[0] == '-' || strings.Contains(host, "@-") || strings.ContainsFunc(host, foreign) {
			return fmt.Errorf("cannot use --ssh %q; give HOST or USER@HOST, and put ssh's options in ~/.ssh/config", host)
		}
	}
	return nil
}

// script goes to sh on its standard input, so the login shell's own quoting never matters.
func (r Request) script() string {
	return fmt.Sprintf(`unset GPUPROF_SSH GPUPROF_BENCH GPUPROF_DIR
program=%s
[ -x "$program" ] || program=$(command -v gpuprof) || exit %d
cd %s 2>/dev/null
printf %%s %s
exec "$program" doctor --format json %s </dev/null
`, quote(r.Program), statusNotFound, quote(r.WorkDir), quote(marker), strings.Join(each(r.Flags, quote), " "))
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func ask(ctx context.Context, host string, request Request) (node.Report, *Failure) {
	ctx, cancel := context.WithTimeout(ctx, hostTimeout)
	defer cancel()
	ssh := exec.CommandContext(ctx, "ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=10",
		"-o", "ClearAllForwardings=yes", "--", host, "sh")
	var stdout, stderr capped
	ssh.Stdin, ssh.Stdout, ssh.Stderr = strings.NewReader(request.script()), &stdout, &stderr
	ssh.WaitDelay = time.Second // A ControlPersist master keeps the pipes open.
	err := ssh.Run()

	_, answer, started := bytes.Cut(stdout.kept, []byte(marker))
	var survey Survey
	if json.NewDecoder(bytes.NewReader(answer)).Decode(&survey) == nil && survey.FormatVersion == formatVersion && len(survey.Nodes) == 1 {
		return survey.Nodes[0].Report, nil
	}
	fail := func(why, remedy string) (node.Report, *Failure) { return node.Report{}, &Failure{host, why, remedy} }
	const logIn = "log in and run `gpuprof doctor` there"
	switch status := ssh.ProcessState.ExitCode(); {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fail("no answer in time", logIn)
	case ssh.Process == nil:
		return fail(err.Error(), "install OpenSSH's client")
	case status == statusNotFound && !started:
		return fail("gpuprof is neither at "+request.Program+" nor on the PATH", "install it there")
	case status == statusOfSSH:
		return fail(cmp.Or(stderr.lastLine(), "ssh failed"), "make `ssh "+host+" true` work with no prompt")
	case !started:
		return fail(cmp.Or(stderr.lastLine(), "the login ran no command"), "use an account that may run sh")
	case status != 0:
		return fail(cmp.Or(stderr.lastLine(), fmt.Sprint(err)), logIn)
	}
	return fail("its gpuprof gave an answer that this one cannot read", "install the same version on both")
}

// capped keeps the start of what is written to it.
type capped struct{ kept []byte }

func (c *capped) Write(p []byte) (int, error) {
	c.kept = append(c.kept, p[:min(len(p), maxOutput-len(c.kept))]...)
	return len(p), nil
}

func (c *capped) lastLine() string {
	text := strings.TrimSpace(string(c.kept))
	return fmt.Sprintf("%.*s", maxComplaint, text[strings.LastIndexByte(text, '\n')+1:])
}
