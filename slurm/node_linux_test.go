package slurm

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func writeFile(t *testing.T, path, text string) {
	_ = os.MkdirAll(filepath.Dir(path), 0o755) // WriteFile tells.
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestSlurmdsPluginIsTheOneThatItHasMapped(t *testing.T) {
	self, path := Slurmd(os.Getpid()), filepath.Join(t.TempDir(), "gpu_nvml.so")
	if none, byHand := self.GPUPlugin(), Slurmd(0).GPUPlugin(); none != "" || byHand != "" {
		t.Errorf("got %q and %q", none, byHand)
	}
	writeFile(t, path, "code")
	file, _ := os.Open(path)
	defer func() { _ = file.Close() }()
	mapped, err := unix.Mmap(int(file.Fd()), 0, 4, unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(mapped) }()
	// An upgrade of Slurm replaces the file.
	if err := os.Remove(path); err != nil || self.GPUPlugin() != "nvml" {
		t.Errorf("got %q, %v", self.GPUPlugin(), err)
	}
}

func TestEnrootsHooksAreWhereItsSettingsSay(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir+"/bin/enroot", `load "`+dir+`/etc/enroot.conf"`)
	writeFile(t, dir+"/etc/enroot.conf", "#ENROOT_SYSCONF_PATH /unused\n")
	if got := enrootDirs([]string{"/absent", dir + "/bin"}); !slices.Equal(got, []string{dir + "/etc"}) {
		t.Error(got)
	}
	writeFile(t, dir+"/etc/enroot.conf.d/site.conf", "ENROOT_SYSCONF_PATH "+dir+"\n")
	if got := enrootDirs([]string{dir + "/bin"}); !slices.Equal(got, []string{dir}) {
		t.Error(got)
	}
}
