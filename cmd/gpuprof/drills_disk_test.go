//go:build linux && cgo

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func (d *drill) fillDisk() {
	filler, err := os.Create(filepath.Join(d.Dir, "filler"))
	d.must(err)
	defer func() { _ = filler.Close() }()
	for err == nil {
		_, err = filler.Write(make([]byte, 4096))
	}
	if !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatal(err)
	}
}

func (k drillKit) diskFullFromTheStart(t *testing.T) {
	d := k.prepare(t)
	d.mountOnDir("-t", "tmpfs", "-o", "size=4k", "tmpfs")
	d.fillDisk()
	d.launch().step(20)
	d.end()
	d.wantSaid("files of the run: no space left on device", "rows not written", "largest process")
	d.wantAllStepsPrinted()
	d.wantNotSaid("Saved in")
}

func (k drillKit) diskFills(t *testing.T) {
	d := k.prepare(t)
	d.mountOnDir("-t", "tmpfs", "-o", "size=1m", "tmpfs")
	d.underWay().fillDisk()
	// More rows than fit in whatever a replaced file frees.
	d.step(1500)
	d.end()
	d.wantSaid("files of the run: no space left on device", "rows not written")
	d.wantNotSaid("Saved in")
	d.wantKept(false)
}

// vanish takes the run directory away in one step, where a removal would race with the recorder.
func (d *drill) vanish() {
	gone := filepath.Join(d.Dir, "gone")
	d.must(os.Rename(d.runDir(), gone))
	eventually(d.t, "the directory's removal", func() bool { return os.RemoveAll(gone) == nil })
}

func (k drillKit) directoryVanishes(t *testing.T) {
	d := k.prepare(t).underWay()
	d.vanish()
	d.step(20)
	d.end()
	d.wantSaid("files of the run: the directory was removed", "rows not written")
	d.wantAllStepsPrinted()
	if d.wantNotSaid("Saved in"); exists(d.runDir()) {
		t.Error("the directory is back")
	}
}

func (k drillKit) directoryTakenOver(t *testing.T) {
	first, second := k.prepare(t).underWay(), k.prepare(t)
	first.vanish()
	second.Dir = first.Dir
	second.launch().step(5)
	second.end()
	first.step(20)
	first.end()
	first.wantSaid("files of the run: the directory now holds another run")
	first.wantAllStepsPrinted()
	second.wantNothingLost()
	if text, _ := os.ReadFile(filepath.Join(second.runDir(), "report.txt")); !containsWords(string(text), " 5 steps") {
		t.Errorf("report.txt is not the second run's:\n%s", text)
	}
}

// freezable puts the run on a loop device, where every write blocks from freeze until thaw.
func (d *drill) freezable() (freeze, thaw func()) {
	image := filepath.Join(d.t.TempDir(), "image")
	if _, err := exec.LookPath("mkfs.ext4"); err != nil || !exists("/dev/loop-control") {
		tracertest.Skip(d.t, "this test needs mkfs.ext4 and loop devices")
	}
	output(d.t, exec.Command("mkfs.ext4", "-q", image, "16M"))
	d.mountOnDir("-o", "loop", image)
	// The shell thaws when its input ends, so even a test that is killed leaves nothing frozen.
	freezer := shell("/", `fsfreeze -f "$0"; echo; cat; fsfreeze -u "$0"`)
	freezer.Args, freezer.SysProcAttr = append(freezer.Args, d.Dir), &syscall.SysProcAttr{Setsid: true}
	hold, err := freezer.StdinPipe()
	d.must(err)
	frozen, err := freezer.StdoutPipe()
	d.must(err)
	thaw = func() { _, _ = hold.Close(), freezer.Wait() }
	d.t.Cleanup(thaw)
	return func() {
		d.must(freezer.Start())
		_, err := frozen.Read(make([]byte, 1))
		d.must(err)
	}, thaw
}

func (k drillKit) stalledFileSystem(t *testing.T) {
	d := k.prepare(t)
	freeze, thaw := d.freezable()
	recorder := d.underWay().recorder()
	freeze()
	d.step(20)
	d.end()
	d.wantSaid("files of the run: no answer from the file system", "rows not written")
	d.wantAllStepsPrinted()
	d.wantKept(false)
	thaw()
	eventually(t, "the recorder to end", func() bool { return !running(recorder) })
}

func (k drillKit) stalledFromTheStart(t *testing.T) {
	d := k.prepare(t)
	freeze, _ := d.freezable()
	freeze()
	d.launch().step(20)
	d.end()
	d.wantSaid("the job will run without being profiled")
}
