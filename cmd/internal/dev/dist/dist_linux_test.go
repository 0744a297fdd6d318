// Package dist has the scripts behind `make install` and `make dist`.
package dist

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const profile = `gpuprof run -o run --phase step=__main__:step -- "$GPUPROF_TEST_OLDEST_TORCH/bin/python" train.py 2>&1`

// place is a directory outside the checkout, with a training script in it.
func place(t *testing.T) string {
	if os.Geteuid() != 0 || os.Getenv("GPUPROF_TEST_OLDEST_TORCH") == "" {
		tracertest.Skip(t, "this needs root and a Python; run `make test-systems`")
	}
	dir := t.TempDir()
	sh(t, ".", `cp testdata/* "$1"`, dir)
	return dir
}

func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	command := exec.Command("bash", append([]string{"-ec", "unset MAKEFLAGS VERSION; " + script, "bash"}, args...)...)
	command.Dir = dir
	said, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, said)
	}
	return strings.Join(strings.Fields(string(said)), " ")
}

func want(t *testing.T, said string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) {
			t.Errorf("no %q in %s", phrase, said)
		}
	}
}

// wantInstalled looks at the files in root, which are meant for prefix.
func wantInstalled(t *testing.T, root, prefix string) {
	t.Helper()
	want(t, sh(t, place(t), `PATH=$1/bin:$PATH; gpuprof --version; `+profile, root), "gpuprof version 1.2.3,", "12 steps", "probes = ebpf")
	share := filepath.Join(root, "share")
	want(t, sh(t, share, "cat gpuprof/slurm/*.sh; ls gpuprof/slurm/slurm.toml zsh/*/_gpuprof fish/*/gpuprof.fish doc/gpuprof/{LICENSE,docs/run.md}; test -x gpuprof/slurm/prolog.sh"),
		prefix+`/bin/gpuprof}" slurm prolog`, prefix+`/bin/gpuprof}" slurm epilog`)
	want(t, sh(t, share, "cat gpuprof/nomad/sidecar.hcl doc/gpuprof/third-party-licences.txt"), `"`+prefix+`/bin/gpuprof"`, "== github.com/NVIDIA/go-nvml: LICENSE")
	page := sh(t, share, "mandoc -T lint -W error man/man1/gpuprof.1; mandoc -T ascii man/man1/gpuprof.1 | sed 's/.\b//g'")
	want(t, page, "gpuprof - profile", "--baseline PATH", "slurm prolog", "EXIT STATUS")
	for typed, offered := range map[string]string{"gpuprof ch": "check", "gpuprof check --tol": "--tolerance", "gpuprof slurm ep": "epilog", "gpuprof run -- ls --bu": ""} {
		if got := sh(t, share, `. bash-completion/completions/gpuprof; COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _gpuprof; echo "${COMPREPLY[@]}"`, typed); got != offered {
			t.Errorf("after %q, bash offers %q", typed, got)
		}
	}
}

func TestSystemsInstallFromAClone(t *testing.T) {
	t.Parallel()
	dir := place(t)
	prefix := filepath.Join(dir, "my prefix")
	checkout, _ := filepath.Abs("../../../..")
	// A repository of the files as they are, committed or not.
	sh(t, checkout, `git -c safe.directory='*' ls-files -zco --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x --no-same-owner --one-top-level="$1/origin"`, dir)
	sh(t, dir, `git -C origin init -q; git -C origin add -A; git -C origin -c user.name=test -c user.email=test@localhost commit -qm files; git -C origin tag v1.2.3
		git clone -q "file://$PWD/origin" clone; make -C clone install PREFIX="$1"; rm -rf origin clone`, prefix)
	wantInstalled(t, prefix, prefix)
}

func TestSystemsPackages(t *testing.T) {
	t.Parallel()
	dir := place(t)
	sh(t, "../../../..", `make dist TARGETS=linux/amd64 VERSION=1.2.3 DIST="$1/dist"`, dir)
	want(t, sh(t, dir, "cd dist; sha256sum -c SHA256SUMS"), ".tar.gz: OK", ".deb: OK", ".rpm: OK")

	sh(t, dir, `mkdir -p tar deb/var/lib/dpkg/{info,updates} rpm; touch deb/var/lib/dpkg/status
		tar -xzf dist/*.tar.gz -C tar --strip-components 1
		dpkg --root deb --log /dev/null --force-depends --path-include '*' -i dist/*.deb
		rpm --root "$PWD/rpm" --nodeps -i dist/*.rpm`)
	wantInstalled(t, filepath.Join(dir, "tar"), "/usr/local")
	wantInstalled(t, filepath.Join(dir, "deb/usr"), "/usr")
	wantInstalled(t, filepath.Join(dir, "rpm/usr"), "/usr")
	sh(t, dir, `for hook in {deb,rpm}/etc/enroot/hooks.d/50-gpuprof.sh; do
		test -x $hook; cmp $hook tar/share/gpuprof/slurm/enroot-hook.sh; done`)

	// The root has glibc 2.28, a Python, and no /sys or NVIDIA driver.
	want(t, sh(t, dir, `gcc -o old_kernel old_kernel.c
		mkdir -p old/{lib64,proc,dev,tmp,python,usr}; cp train.py old; cp -r tar/bin old/usr
		unshare --mount bash -ec '
			mount --bind "$GPUPROF_CACHE"/cc-amd64/*-conda-linux-gnu/sysroot/lib64 old/lib64
			mount --bind "$GPUPROF_TEST_OLDEST_TORCH" old/python; mount --rbind /proc old/proc; mount --rbind /dev old/dev
			chroot old /lib64/libc.so.6
			GPUPROF_TEST_OLDEST_TORCH=/python; TMPDIR=/tmp ./old_kernel chroot old /usr/bin/`+profile+`'`),
		"version 2.28", "12 steps", "probes = python hook", "no NVIDIA driver")
}
