//go:build linux && cgo

package main

import (
	"bufio"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const needsToken, stranger = "needs the server's token", 4242

func asUser(uid int, words ...string) *exec.Cmd {
	command := exec.Command(words[0], words[1:]...)
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}}
	return command
}

// fetchAs gives the start of the answer, since a stream has no end.
func fetchAs(t *testing.T, uid int, address string, headers ...string) string {
	t.Helper()
	u, err := url.Parse(address)
	succeed(t, err)
	request := append([]string{"GET " + u.RequestURI() + " HTTP/1.0", "Host: " + u.Host}, headers...)
	client := asUser(uid, "bash", "-c", `exec 3<>"/dev/tcp/$0/$1"; cat >&3; head -c 2000 <&3`, u.Hostname(), u.Port())
	client.Stdin = strings.NewReader(strings.Join(request, "\r\n") + "\r\n\r\n")
	return string(output(t, client))
}

// privateServer serves a run that only one user can read, and gives a function that has each address that it prints.
func privateServer(t *testing.T, uid int, prefix []string, flags ...string) (*exec.Cmd, func() string) {
	needRoot(t)
	run := filepath.Join(openDir(t), "run")
	output(t, asUser(uid, binary, "demo", "-o", run, "--duration", "5s"))
	succeed(t, os.Chmod(run, 0o700))
	server := asUser(uid, slices.Concat(prefix, []string{binary, "serve", "--listen", "127.0.0.1:0", run}, flags)...)
	pipe, _ := server.StderrPipe()
	background(t, server)
	said := bufio.NewReader(pipe)
	return server, func() string {
		line, _ := said.ReadString('\n')
		_, address, isThere := strings.Cut(strings.TrimSpace(line), "http://")
		if !isThere {
			t.Fatalf("it said %q", line)
		}
		return "http://" + address
	}
}

func TestServeAnswersOnlyItsOwner(t *testing.T) {
	t.Parallel()
	for owner, others := range map[int][]int{0: {nobody, stranger}, nobody: {0, stranger}} {
		_, printed := privateServer(t, owner, nil)
		address := printed()
		for route, phrase := range map[string]string{
			"": "<title>gpuprof: demo", "metrics": "gpuprof_", "events": "data: ", "steps?step=1": `{"`, "live.js": "//",
		} {
			wantPhrases(t, fetchAs(t, owner, address+route), phrase)
			for _, other := range others {
				if got := fetchAs(t, other, address+route); !strings.Contains(got, needsToken) {
					t.Fatalf("user %d got /%s from user %d: %s", other, route, owner, got)
				}
			}
		}
		shared := printed()
		token := strings.TrimPrefix(shared, address+"?token=")
		wantPhrases(t, fetchAs(t, stranger, shared), "<title>gpuprof: demo")
		wantPhrases(t, fetchAs(t, stranger, address+"metrics", "Authorization: Bearer "+token), "gpuprof_")
	}
}

// There, every user that the namespace does not map looks like its owner.
func TestServeAsNobodyInAUserNamespaceTrustsNoOne(t *testing.T) {
	t.Parallel()
	_, printed := privateServer(t, nobody, []string{"unshare", "--map-current-user"})
	address := printed()
	bare, _, _ := strings.Cut(address, "?")
	wantPhrases(t, fetchAs(t, stranger, bare), needsToken)
	wantPhrases(t, fetchAs(t, nobody, address), "<title>gpuprof: demo")
}

func TestAChosenTokenIsNotInPs(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{{"--token", "hunter2"}, {"-token=hunter2\n"}} {
		server, printed := privateServer(t, nobody, nil, flags...)
		address := printed()
		shown, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", server.Process.Pid))
		if err != nil || strings.Contains(string(shown)+address, "hunter2") {
			t.Errorf("%q is serving at %s: %v", shown, address, err)
		}
		wantPhrases(t, fetchAs(t, nobody, address), needsToken)
		wantPhrases(t, fetchAs(t, stranger, address+"?token=hunter2"), "<title>gpuprof: demo")
	}
}
