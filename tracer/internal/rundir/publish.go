package rundir

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"
)

// publish replaces path with what write writes, in one step. The temporary name
// starts with a dot and ends in .tmp, which keeps it out of globs and of pandas.
func publish(path, recorder string, write func(io.Writer) error) error {
	temp := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+recorder+".tmp")
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return err
	}
	err = write(file)
	if err == nil {
		// Without this, a node that loses power can swap a good file for an empty one.
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = replace(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}

// replace waits a little on Windows, which cannot replace a file while a reader has it open.
func replace(from, to string) error {
	err := os.Rename(from, to)
	for tries := 0; err != nil && runtime.GOOS == "windows" && tries < 40; tries++ {
		time.Sleep(50 * time.Millisecond)
		err = os.Rename(from, to)
	}
	return err
}

func publishBytes(path, recorder string, data []byte) error {
	return publish(path, recorder, func(file io.Writer) error {
		_, err := file.Write(data)
		return err
	})
}

// createNew fails with fs.ErrExist for all but the first of the processes that try, on any node.
// It leaves no file that it could not write.
func createNew(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}
