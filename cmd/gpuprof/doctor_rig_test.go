//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

type doctorCapability struct {
	ID, Detail, Remedy string
	Works              *bool
}

type doctorNode struct {
	Name, User, Dir string
	Hardware        map[string]any
	Capabilities    []doctorCapability
	Bench           map[string]any
}

type doctorSurvey struct {
	Nodes       []doctorNode
	Failures    []struct{ Name, Why, Remedy string }
	Differences []struct {
		What   string
		Groups []struct {
			Value string
			Nodes []string
		}
	}
}

func doctorJSON(t *testing.T, env []string, flags ...string) *invocation {
	return gpuprof(t, env, append([]string{"doctor", "--format", "json"}, flags...)...)
}

func (i *invocation) survey(code int) (survey doctorSurvey) {
	i.t.Helper()
	if i.Process == nil {
		i.start()
	}
	i.wait(code)
	if err := json.Unmarshal(i.stdout.Bytes(), &survey); err != nil {
		i.t.Fatal(err)
	}
	return survey
}

// wantCapability takes "true", "false" or "null", and phrases of the detail or the remedy.
func (n doctorNode) wantCapability(t *testing.T, id, works string, phrases ...string) {
	t.Helper()
	for _, c := range n.Capabilities {
		if c.ID != id {
			continue
		}
		if got, _ := json.Marshal(c.Works); string(got) != works || (c.Remedy == "") != (works == "true") {
			t.Errorf("%s works: %s, want %s (%s; %s)", id, got, works, c.Detail, c.Remedy)
		}
		wantPhrases(t, c.Detail+" "+c.Remedy, phrases...)
		return
	}
	t.Errorf("no capability %s", id)
}

// wantPhrases takes any white space for one space.
func wantPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Errorf("no %q in:\n%s", phrase, text)
		}
	}
}

// afterMounting makes command run in a mount namespace of its own, once a shell has run mounts there.
func afterMounting(t *testing.T, command *exec.Cmd, mounts string) {
	needRoot(t)
	command.Path, command.Args = "/bin/sh", append([]string{"sh", "-ec", mounts + "\n" + `exec "$@"`, "sh"}, command.Args...)
	command.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
}

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	// A child that another test forks meanwhile would have the file open for writing, and nothing could execute it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
}

// sshCluster is real sshds on loopback, and an ssh that knows only of them.
type sshCluster struct {
	t            *testing.T
	dir, openssh string
	clientConfig string
}

func newSSHCluster(t *testing.T) *sshCluster {
	needRoot(t)
	c := &sshCluster{t: t, dir: t.TempDir(), openssh: installed(t, "GPUPROF_CACHE", "openssh/bin")}
	for _, key := range []string{"host", "user"} {
		output(t, exec.Command(c.openssh+"/ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(c.dir, key)))
	}
	hostKey, err := os.ReadFile(c.dir + "/host.pub")
	if err != nil {
		t.Fatal(err)
	}
	writeFiles(t, c.dir, map[string]string{
		"ssh":         fmt.Sprintf("#!/bin/sh\nexec %s/ssh -F %s/ssh_config \"$@\"\n", c.openssh, c.dir),
		"known_hosts": "node " + string(hostKey),
		"passwd":      "trainer:*:0:0::" + c.dir + ":/bin/sh\nsshd:*:65534:65534::/var/empty:/bin/false\n",
	})
	return c
}

// env puts the cluster's ssh first on the PATH.
func (c *sshCluster) env() []string { return []string{"PATH=" + c.dir + ":" + os.Getenv("PATH")} }

// add starts an sshd for host, with more lines of configuration and more mounts.
func (c *sshCluster) add(host, config, mounts string) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = listener.Close() })
	c.clientConfig += fmt.Sprintf(`Host %s
HostName 127.0.0.1
Port %d
User trainer
IdentityFile %[3]s/user
IdentitiesOnly yes
IdentityAgent none
HostKeyAlias node
UserKnownHostsFile %[3]s/known_hosts
`, host, listener.Addr().(*net.TCPAddr).Port, c.dir)
	writeFiles(c.t, c.dir, map[string]string{
		"ssh_config":     c.clientConfig,
		host + ".config": fmt.Sprintf("%s\nHostKey %[2]s/host\nAuthorizedKeysFile %[2]s/user.pub\nStrictModes no\n", config, c.dir),
	})
	// The server has accounts of its own, so that it reads nothing in a real home directory.
	sshd := exec.Command(c.openssh+"/sshd", "-i", "-f", filepath.Join(c.dir, host+".config"))
	afterMounting(c.t, sshd, fmt.Sprintf("mount --bind %s/passwd /etc/passwd; mount -t tmpfs -o mode=755 none /var; mkdir /var/empty; %s", c.dir, mounts))
	go serveAsInetd(listener, sshd)
}

// serveAsInetd keeps the port from the moment it is chosen, and leaves no server behind: each ends with its connection.
func serveAsInetd(listener *net.TCPListener, model *exec.Cmd) {
	for {
		connection, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		socket, _ := connection.File()
		_ = connection.Close()
		server := &exec.Cmd{Path: model.Path, Args: model.Args, SysProcAttr: model.SysProcAttr, Stdin: socket, Stdout: socket}
		if server.Start() == nil {
			go func() { _ = server.Wait() }()
		}
		_ = socket.Close()
	}
}
