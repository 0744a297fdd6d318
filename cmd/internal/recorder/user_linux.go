package recorder

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// BecomeUser starts a recorder that is that user but for the capabilities of eBPF,
// and then gives up root for good. So neither the job nor any file is ever root's.
func (c *Client) BecomeUser(name string, probes bool) error {
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
	}
	if err != nil {
		return fmt.Errorf("there is no user %q; give --user a name or number that `getent passwd` knows", name)
	}
	uid, gid := number(account.Uid), number(account.Gid)
	if uid == os.Getuid() {
		return nil
	}
	if os.Getuid() != 0 {
		return errors.New("only root may use --user; put sudo first, or leave the flag out")
	}
	credential, err := credentialOf(account)
	groups := []int{}
	for _, id := range credential.Groups {
		groups = append(groups, int(id))
	}
	if err == nil {
		err = errors.Join(os.Setenv("HOME", account.HomeDir), os.Setenv("USER", account.Username), os.Setenv("LOGNAME", account.Username))
	}
	if err == nil {
		attributes := syscall.SysProcAttr{Credential: credential}
		if probes {
			attributes.AmbientCaps = capabilitiesToLend()
		}
		c.early = new(c.spawn(ownBinary, attributes))
		// Changing ids hides a process's /proc files from its new user, and the recorder reads them.
		err = errors.Join(syscall.Setgroups(groups), syscall.Setgid(gid), syscall.Setuid(uid), unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	}
	if err != nil {
		return fmt.Errorf("cannot become %s: %w; run as a root that has CAP_SETUID and CAP_SETGID", name, err)
	}
	return nil
}

func number(id string) int {
	n, _ := strconv.Atoi(id)
	return n
}

func credentialOf(account *user.User) (*syscall.Credential, error) {
	ids, err := account.GroupIds()
	credential := &syscall.Credential{Uid: uint32(number(account.Uid)), Gid: uint32(number(account.Gid))}
	for _, id := range ids {
		credential.Groups = append(credential.Groups, uint32(number(id)))
	}
	return credential, err
}

// capabilitiesToLend goes by the kernel's version, since a process cannot shed from all its threads
// what a trial shows that it does not need. None of them opens another user's files.
func capabilitiesToLend(extra ...uintptr) (lent []uintptr) {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	var system unix.Utsname
	var major, minor int
	_ = unix.Uname(&system)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	needed := append([]uintptr{unix.CAP_BPF, unix.CAP_PERFMON}, extra...)
	if 100*major+minor < 610 {
		needed = append(needed, unix.CAP_SYS_ADMIN) // For perf-event uprobes.
	}
	if 100*major+minor < 511 {
		needed = append(needed, unix.CAP_SYS_RESOURCE) // For locked memory.
	}
	for _, c := range needed {
		if sets[c/32].Permitted&(1<<(c%32)) != 0 {
			lent = append(lent, c)
		}
	}
	return lent
}

// userName asks no directory service, which could keep the job waiting.
func userName() string {
	if behindSudo := os.Getenv("SUDO_USER"); behindSudo != "" && os.Getuid() == 0 {
		return behindSudo
	}
	return cmp.Or(os.Getenv("USER"), os.Getenv("LOGNAME"), strconv.Itoa(os.Getuid()))
}
