package host

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// This file looks at single pages of a process, through its pagemap. That gives no page's contents.
//
// The kernel would add them all up, in smaps_rollup. But that takes some 12 ms for each GiB of each process, and
// it holds up the process's mmap calls until it is through a mapping. One page takes 2 µs, at any size.

const (
	// With samplePages, the share that was copied has a standard error of 2.5% at most.
	samplePages = 400
	// mostProbes are tried, to find those in mappings that are mostly empty. Under leastPages say too little.
	mostProbes, leastPages = 8000, 20
)

var (
	pageBytes = int64(os.Getpagesize())

	errSparse = errors.New("its mappings are nearly empty")
)

// page is what a process has at one address.
type page uint8

const (
	// absent is anything but anonymous memory that is resident.
	absent page = iota
	shared
	exclusive
)

// pageReader counts its work in reads of a page. A line of a process's maps costs about as much as one.
type pageReader struct{ reads int }

// pages reads what a process has at each address.
func (r *pageReader) pages(dir string, addresses []int64) ([]page, error) {
	const present, fileOrShmem, mappedOnce = 1 << 63, 1 << 61, 1 << 56
	file := kernelFile{Path: dir + "/pagemap"}
	if err := file.Keep(); err != nil {
		if parseResident(readText(dir+"/status")) == nil {
			return nil, unix.ESRCH // The files of a process that is exiting are root's.
		}
		return nil, err
	}
	defer file.Close()
	r.reads += len(addresses)
	pages := make([]page, len(addresses))
	for i, address := range addresses {
		var entry [8]byte
		if n, _ := unix.Pread(file.fd, entry[:], address/pageBytes*8); n != len(entry) {
			return nil, unix.ESRCH // It is empty once the process has exited or run another program.
		}
		switch binary.NativeEndian.Uint64(entry[:]) & (present | fileOrShmem | mappedOnce) {
		case present:
			pages[i] = shared
		case present | mappedOnce:
			pages[i] = exclusive
		}
	}
	return pages, nil
}

// sample picks addresses evenly from a process's anonymous memory, of which there is anonBytes, and reads them.
func (r *pageReader) sample(dir string, anonBytes int64) (addresses []int64, pages []page, err error) {
	maps, err := os.ReadFile(dir + "/maps")
	if err != nil {
		return nil, nil, err
	}
	r.reads += strings.Count(string(maps), "\n")
	probes := spread(anonymousMappings(string(maps)), anonBytes/samplePages)
	found, err := r.pages(dir, probes)
	if err != nil {
		return nil, nil, err
	}
	for i, page := range found {
		if page != absent {
			addresses, pages = append(addresses, probes[i]), append(pages, page)
		}
	}
	if len(pages) < leastPages && len(probes) >= mostProbes/2 {
		return nil, nil, errSparse
	}
	if len(pages) == 0 {
		return nil, nil, unix.ESRCH // One that is exiting has no mappings.
	}
	return addresses, pages, nil
}

type mapping struct{ start, size int64 }

// anonymousMappings are those that are private, can be written and have no file.
func anonymousMappings(maps string) (all []mapping) {
	for line := range strings.Lines(maps) {
		var words [5]string // Range, permissions, offset, device and inode.
		if !splitWords(line, words[:]) || words[1] != "rw-p" || words[4] != "0" {
			continue
		}
		from, to, _ := strings.Cut(words[0], "-")
		start, err := strconv.ParseUint(from, 16, 57)
		end, _ := strconv.ParseUint(to, 16, 57)
		if err == nil && end > start {
			all = append(all, mapping{int64(start), int64(end - start)})
		}
	}
	return all
}

// spread gives an address in each stride of the mappings, or in longer ones if those would be too many. Each is at
// random, so that no pattern in the job's memory can line up with them.
func spread(mappings []mapping, stride int64) (addresses []int64) {
	var total int64
	for _, m := range mappings {
		total += m.size
	}
	stride = max(stride, total/mostProbes, pageBytes)
	var passed int64
	next := rand.Int64N(stride)
	for _, m := range mappings {
		for next < passed+m.size && len(addresses) < mostProbes {
			addresses = append(addresses, m.start+next-passed)
			next = int64(len(addresses))*stride + rand.Int64N(stride)
		}
		passed += m.size
	}
	return addresses
}
