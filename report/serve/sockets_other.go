//go:build !linux

package serve

import "net"

func socketUser(_, _ *net.TCPAddr) int { return noUser }
