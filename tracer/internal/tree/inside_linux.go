package tree

/*
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// This is the whole of the process that openInside starts, since only one with a single thread may enter a user namespace.
// It first gives up what its user would not have, and sends the open file on descriptor 3.
__attribute__((constructor)) static void open_inside(int argc, char **argv)
{
	if (argc != 4 || strcmp(argv[1], "open-inside-user-namespace") != 0)
		return;
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct none[2] = {0};
	if (geteuid() != getuid() || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) || (getuid() != 0 && syscall(SYS_capset, &header, none)))
		_exit(1);
	struct stat info;
	int file = setns(open(argv[2], O_RDONLY), CLONE_NEWUSER) ? -1 : open(argv[3], O_RDONLY | O_NONBLOCK);
	if (file < 0 || fstat(file, &info) || !S_ISREG(info.st_mode) || fcntl(file, F_SETFL, 0))
		_exit(1);

	union {
		struct cmsghdr rights;
		char room[CMSG_SPACE(sizeof file)];
	} control = {.rights = {.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
	memcpy(CMSG_DATA(&control.rights), &file, sizeof file);
	struct iovec null = {"\0\0\0\1\xf6", 5}; // An empty message of package wire.
	struct msghdr message = {.msg_iov = &null, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
	_exit(sendmsg(3, &message, 0) != 5);
}
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/gpuprof/gpuprof/tracer/wire"
)

// openInside is for a rootless container's image. That is a FUSE mount, in which only a process of its own user namespace
// may open a file. Anybody may then read it.
func openInside(pid int32, path string) (*os.File, error) {
	conn, theirs, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	opener := exec.CommandContext(ctx, "/proc/self/exe", "open-inside-user-namespace", fmt.Sprintf("/proc/%d/ns/user", pid), path)
	opener.ExtraFiles = []*os.File{theirs}
	if err := errors.Join(opener.Run(), theirs.Close()); err != nil {
		return nil, err
	}
	return conn.ReceiveFile()
}
