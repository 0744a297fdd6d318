package node

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
)

// This file measures a node's CPUs and a directory, to compare nodes by.

// timeMatrices multiplies float32 matrices for at least span, on every CPU that this process may use.
func timeMatrices(span time.Duration) (gflops float64, threads int) {
	const side = 1024                           // This gives gonum 256 blocks to share among threads.
	a := slices.Repeat([]float32{1}, side*side) // gonum skips zeros.
	b, product := slices.Clone(a), slices.Clone(a)
	products, start := 0.0, time.Now()
	for ; products == 0 || time.Since(start) < span; products++ {
		gonum.Implementation{}.Sgemm(blas.NoTrans, blas.NoTrans, side, side, side,
			1, a, side, b, side, 0, product, side)
	}
	return products * 2 * side * side * side / time.Since(start).Seconds() / 1e9, runtime.GOMAXPROCS(0)
}

const (
	blockBytes = 4 << 20
	// enoughBytes is the least that is worth timing, if more can be written.
	enoughBytes    = 32 << 20
	temporaryBytes = 128 << 20
	// maxEntries is how much of any one directory is looked at. A data set's can hold millions.
	maxEntries = 4096
)

// timeReads times one thread reading dir with O_DIRECT, which neither uses nor evicts
// cached pages. Finding, writing and reading each stop after about span.
func timeReads(dir string, span time.Duration) (bytesPerSecond *float64, detail string) {
	m := meter{span: span}
	source, err := m.measure(dir)
	if err != nil {
		return nil, fmt.Sprintf("%v; name another directory with --dir", err)
	}
	detail = fmt.Sprintf("%.1f MiB of %s, by one thread with O_DIRECT", float64(m.bytes)/(1<<20), source)
	if m.fetched < m.bytes/2 {
		detail += "; the kernel did not count these as reads from storage, so a cache may have served them"
	}
	return new(float64(m.bytes) / m.spent.Seconds()), detail
}

type meter struct {
	span, spent time.Duration
	block       []byte
	// fetched is how many of the bytes came from storage, by the kernel's count.
	bytes, fetched int64
}

func (m *meter) measure(dir string) (source string, err error) {
	var system unix.Statfs_t
	if err := unix.Statfs(dir, &system); err != nil {
		return "", err
	}
	if kind := uint32(system.Type); kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC {
		return "", errors.New("its files are in memory, so no read of them is uncached")
	}
	// O_DIRECT needs an aligned buffer.
	if m.block, err = unix.Mmap(-1, 0, blockBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON); err != nil {
		return "", err
	}
	defer func() { _ = unix.Munmap(m.block) }()
	_, _ = rand.Read(m.block) // Storage may compress anything else.

	paths, size := findFiles(dir, m.span)
	if size < enoughBytes {
		file, err := os.CreateTemp(dir, ".gpuprof-bench-*")
		if err == nil {
			defer func() { _ = file.Close() }()
			err = m.fill(file)
		}
		if err == nil {
			return "a temporary file", m.time(func() error { return m.read(file) })
		}
		if len(paths) == 0 {
			return "", fmt.Errorf("it has no files to read, and writing one failed: %w", layout.Cause(err))
		}
	}
	return m.readFiles(paths)
}

// readFiles counts the opening of each too, which is most of the time for small ones.
func (m *meter) readFiles(paths []string) (source string, err error) {
	files := 0
	for _, path := range paths {
		if m.spent >= m.span {
			break
		}
		err = m.time(func() error {
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			if err := bypassCache(file); err != nil {
				return err
			}
			return m.read(file)
		})
		if err == nil {
			files++
		} else if !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
	}
	if m.bytes == 0 {
		return "", errors.New("its files went away while they were being read")
	}
	return fmt.Sprintf("%d of its files", files), nil
}

func (m *meter) time(work func() error) error {
	// The kernel counts reads from storage by thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &before)
	start := time.Now()
	err := work()
	m.spent += time.Since(start)
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &after)
	m.fetched += 512 * int64(after.Inblock-before.Inblock)
	return err
}

// read stops at a short read, since O_DIRECT may refuse the unaligned one that would follow.
func (m *meter) read(file *os.File) error {
	for start := time.Now(); ; {
		n, err := file.Read(m.block)
		m.bytes += int64(n)
		if err != nil && err != io.EOF {
			return err
		}
		if n < len(m.block) || m.spent+time.Since(start) >= m.span {
			return nil
		}
	}
}

// fill unlinks the file first, so that not even a kill leaves it behind.
func (m *meter) fill(file *os.File) error {
	err := cmp.Or(os.Remove(file.Name()), bypassCache(file))
	for offset, start := int64(0), time.Now(); err == nil && offset < temporaryBytes; offset += blockBytes {
		if _, err = file.WriteAt(m.block, offset); time.Since(start) >= m.span {
			break
		}
	}
	return cmp.Or(err, file.Sync())
}

func bypassCache(file *os.File) error {
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT); err != nil {
		return errors.New("its file system cannot bypass the page cache")
	}
	return nil
}

// findFiles lists readable files below dir, on its file system, for at most
// span. It passes over hidden files, links, and sparse files, whose holes cost no I/O.
func findFiles(dir string, span time.Duration) (paths []string, size int64) {
	var top, stat unix.Stat_t
	if unix.Stat(dir, &top) != nil {
		return nil, 0
	}
	start := time.Now()
	for queue := []string{dir}; len(queue) > 0; queue = queue[1:] {
		for _, name := range someNames(queue[0]) {
			if time.Since(start) > span || len(paths) >= 4*maxEntries {
				return paths, size
			}
			switch path := filepath.Join(queue[0], name); {
			case strings.HasPrefix(name, ".") || unix.Lstat(path, &stat) != nil:
			case stat.Mode&unix.S_IFMT == unix.S_IFDIR && stat.Dev == top.Dev:
				queue = append(queue, path)
			case stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Size > 0 && 512*stat.Blocks >= stat.Size/2 && unix.Access(path, unix.R_OK) == nil:
				paths, size = append(paths, path), size+stat.Size
			}
		}
	}
	return paths, size
}

func someNames(dir string) []string {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	names, _ := file.Readdirnames(maxEntries)
	return names
}
