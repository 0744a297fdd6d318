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
	if number(account.Uid) == os.Getuid() {
		return nil
	}
	if os.Getuid() != 0 {
		return errors.New("only root may use --user; put sudo first, or leave the flag out")
	}
	credential, err := credentialOf(account)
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
		err = errors.Join(takeOn(credential), unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	}
	if err != nil {
		return fmt.Errorf("cannot become %s: %w; run as a root that has CAP_SETUID and CAP_SETGID", name, err)
	}
	return nil
}

// BecomeJobsUser gives up root for the ids that Slurm has given a job.
func BecomeJobsUser(uid, gid string) error {
	// number would take anything else for root.
	_, badUID := strconv.Atoi(uid)
	_, badGID := strconv.Atoi(gid)
	if err := errors.Join(badUID, badGID); err != nil {
		return err
	}
	return takeOn(credentialOfJob(uid, gid))
}

func takeOn(credential *syscall.Credential) error {
	groups := []int{}
	for _, id := range credential.Groups {
		groups = append(groups, int(id))
	}
	return errors.Join(syscall.Setgroups(groups), syscall.Setgid(int(credential.Gid)), syscall.Setuid(int(credential.Uid)))
}

// credentialOfJob has no further groups on a node that only Slurm tells of its users.
func credentialOfJob(uid, gid string) *syscall.Credential {
	account, err := user.LookupId(uid)
	if err != nil {
		return &syscall.Credential{Uid: uint32(number(uid)), Gid: uint32(number(gid))}
	}
	account.Gid = gid
	credential, _ := credentialOf(account)
	return credential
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
