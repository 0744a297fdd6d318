package serve

import (
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// socketUser gives the user of the open socket that has these two ends, or noUser.
func socketUser(local, remote *net.TCPAddr) int {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return noUser
	}
	//nolint:staticcheck // The advice is netlink, which needs the tcp_diag module. Every kernel has these files.
	tables := []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6}
	// The kernel gives its table a page at a time, and may skip a socket while others come and go.
	const tries = 3
	for range tries {
		// A socket of IPv6 may reach an address of IPv4, which Equal takes as the same.
		for _, table := range tables {
			sockets, _ := table() // A kernel may have no IPv6.
			for _, s := range sockets {
				isFrom := s.LocalAddr.Equal(local.IP) && int(s.LocalPort) == local.Port
				isTo := s.RemAddr.Equal(remote.IP) && int(s.RemPort) == remote.Port
				// One that has been closed has no inode, and shows as root's whoever had it.
				if isFrom && isTo && s.Inode != 0 && !standsForMany(s.UID) {
					return int(s.UID)
				}
			}
		}
	}
	return noUser
}

// standsForMany is true of the overflow uid in a user namespace, which shows every user that it does not map as that.
func standsForMany(uid uint64) bool {
	overflow := "65534"
	if text, err := os.ReadFile("/proc/sys/kernel/overflowuid"); err == nil {
		overflow = strings.TrimSpace(string(text))
	}
	if strconv.FormatUint(uid, 10) != overflow {
		return false
	}
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	return !slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}
