package node

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// maxEntries is how much of any one directory is looked at. A data set's can hold millions.
const maxEntries = 4096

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
