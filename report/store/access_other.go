//go:build !linux

package store

import "errors"

var errNotLinux = errors.New("only Linux can write to a store; run this on a node of the cluster")

func asOwner(string, func() error) error { return errNotLinux }

func makeDir(string, uint32) error { return errNotLinux }

func makeUserDir(string, string, uint32) (dir string, closed, err error) { return "", nil, errNotLinux }
