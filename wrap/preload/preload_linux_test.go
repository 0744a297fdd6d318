package preload

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func install(t *testing.T, spare string) string {
	path := filepath.Join(t.TempDir(), "inner", Name)
	library, err := Library(path, spare, nil)
	if err == nil {
		_ = os.Mkdir(filepath.Dir(path), 0o700)
		err = os.WriteFile(path, library, 0o700)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func build(t *testing.T, compiler string, flags ...string) string {
	if _, err := exec.LookPath(compiler); err != nil {
		tracertest.Skip(t, "this test needs %s", filepath.Base(compiler))
	}
	program := filepath.Join(t.TempDir(), "starter")
	if said, err := exec.Command(compiler, append(flags, "-w", "-o", program, "testdata/starter.c")...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, said)
	}
	return program
}

// seen gives what a command prints on either stream, sorted, with how it ended. The starter's "loaded" is counted apart.
func seen(env []string, command ...string) (text string, loaded int) {
	run := exec.Command(command[0], command[1:]...)
	run.Env = env
	said, err := run.CombinedOutput()
	all := strings.Split(string(said), "\n")
	lines := slices.DeleteFunc(slices.Clone(all), func(line string) bool { return line == "loaded" })
	slices.Sort(lines)
	return fmt.Sprint(strings.Join(lines, "\n"), "\n", err), len(all) - len(lines)
}

// wantAsBare runs a command with and without the libraries, and wants so many starters to have had one.
func wantAsBare(t rapid.TB, libraries string, loaded int, env []string, command ...string) {
	t.Helper()
	env = append([]string{"PATH=/usr/bin:/bin"}, env...)
	hooked := "LD_PRELOAD=" + libraries
	if last := env[len(env)-1]; strings.HasPrefix(last, "LD_PRELOAD=") {
		hooked = last + ":" + libraries
	}
	want, _ := seen(env, command...)
	got, gotLoaded := seen(append(env, hooked), command...)
	if got != want || gotLoaded != loaded {
		t.Errorf("%q: %d had the library, want %d. With it:\n%s\nWithout:\n%s", command, gotLoaded, loaded, got, want)
	}
}

func TestEveryWayToStartAProgramHandsTheLibraryOnUnseen(t *testing.T) {
	builds := map[string]func(*testing.T) string{
		"glibc": func(t *testing.T) string { return build(t, "gcc") },
		"musl": func(t *testing.T) string {
			if testing.Short() {
				t.Skip("this needs musl")
			}
			return build(t, "musl-gcc")
		},
		// Its dlsym is in a library that the starter does not load.
		"glibc 2.28": func(t *testing.T) string {
			prefix := os.Getenv("GPUPROF_TEST_OLD_GLIBC")
			if prefix == "" {
				tracertest.Skip(t, "GPUPROF_TEST_OLD_GLIBC is not set; run `make test`")
			}
			libraries := filepath.Join(prefix, "x86_64-conda-linux-gnu/sysroot/lib64")
			return build(t, filepath.Join(prefix, "bin/x86_64-conda-linux-gnu-gcc"),
				"-Wl,-rpath,"+libraries+",--dynamic-linker,"+libraries+"/ld-linux-x86-64.so.2")
		},
	}
	ways := "execve execv execvp execvpe execl execlp execle fexecve posix_spawn posix_spawnp vfork clearenv system popen"
	for name, build := range builds {
		t.Run(name, func(t *testing.T) {
			starter, library := build(t), install(t, "")
			path := "PATH=/nowhere::" + filepath.Dir(starter)
			for way := range strings.FieldsSeq(ways) {
				wantAsBare(t, library, 1, []string{path}, starter, way, starter)
				wantAsBare(t, library, 1, []string{path, "LD_PRELOAD="}, starter, way, starter)
			}
			wantAsBare(t, library, 0, nil, starter, "missing", starter)
			text := filepath.Join(t.TempDir(), "text")
			if err := os.WriteFile(text, []byte("echo a shell ran this"), 0o700); err != nil {
				t.Fatal(err)
			}
			wantAsBare(t, library, 0, nil, starter, "no program", text)
			// setproctitle needs the first variable to follow the last argument.
			wantAsBare(t, library, 0, nil, "env", "-i", "LD_PRELOAD=", starter, "title", starter)
		})
	}
}

func TestScriptsTestAndSetTheVariableAsTheyDoBare(t *testing.T) {
	starter, outer, inner := build(t, "gcc"), install(t, ""), install(t, "")
	idioms := []string{
		`:`, `unset LD_PRELOAD`, `export LD_PRELOAD=`, `export LD_PRELOAD=libm.so.6`,
		`export LD_PRELOAD="${LD_PRELOAD:-libm.so.6}"`, `export LD_PRELOAD="${LD_PRELOAD-libm.so.6}"`,
		`export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}libm.so.6"`, `export LD_PRELOAD="libm.so.6 $LD_PRELOAD"`,
		`export LD_PRELOAD="$LD_PRELOAD:libresolv.so.2"`, `[ -z "$LD_PRELOAD" ] || echo set`, `export -p`,
	}
	launchers := []string{"", "exec", "env", "env -i", "env -u LD_PRELOAD", "LD_PRELOAD=libm.so.6", "nice", "echo | xargs", "sh -c"}
	rapid.Check(t, func(t *rapid.T) {
		env := rapid.SampledFrom([][]string{nil, {"LD_PRELOAD="}, {"LD_PRELOAD=libm.so.6"}, {"LD_PRELOAD=:libm.so.6 "}}).Draw(t, "env")
		script := strings.Join(rapid.SliceOfN(rapid.SampledFrom(idioms), 1, 3).Draw(t, "idioms"), "\n")
		script += "\n" + rapid.SampledFrom(launchers).Draw(t, "launcher") + " " + starter
		libraries := rapid.SampledFrom([]string{inner, outer + ":" + inner}).Draw(t, "libraries")
		wantAsBare(t, libraries, 1, env, rapid.SampledFrom([]string{"sh", "bash"}).Draw(t, "shell"), "-c", script)
	})
}

func TestTheInnerOfTwoRunsHasTheJob(t *testing.T) {
	outer, inner := install(t, ""), install(t, "")
	maps, _ := seen([]string{"LD_PRELOAD=" + outer + ":" + inner}, "/bin/sh", "-c", "/bin/cat /proc/self/maps")
	if strings.Contains(maps, outer) || !strings.Contains(maps, inner) {
		t.Errorf("the child has:\n%s", maps)
	}
}

func TestProgramsThatTheLibraryWouldDisturbGoWithout(t *testing.T) {
	library, starter := install(t, ""), build(t, "gcc")
	sanitized := build(t, "gcc", "-fsanitize=address", "-DOWN_OPTIONS")
	script := filepath.Join(t.TempDir(), "script")
	if err := os.WriteFile(script, []byte("#! "+sanitized+"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, command := range []string{sanitized, script, "env " + sanitized, "ldd " + starter + " | cut -d'(' -f1"} {
		wantAsBare(t, library, 0, nil, "sh", "-c", command)
	}
	// Nothing has looked at this one first.
	wantAsBare(t, library, 1, []string{"ASAN_OPTIONS=detect_leaks=0"}, build(t, "gcc", "-fsanitize=address"))
}

func TestAStaticProgramPassesTheLibraryOnUnlessItMakesContainers(t *testing.T) {
	library, starter, static := install(t, ""), build(t, "gcc"), build(t, "gcc", "-static")
	wantAsBare(t, library, 1, nil, "env", static, "execv", starter)
	sandbox := filepath.Join(t.TempDir(), "bwrap")
	if err := os.Symlink(static, sandbox); err != nil {
		t.Fatal(err)
	}
	wantAsBare(t, library, 0, nil, "env", sandbox, "execv", starter)
}

func TestALibraryThatHasGoneMakesNoNoise(t *testing.T) {
	starter := build(t, "gcc")
	for _, removal := range []string{"rm -f", "chmod -f -x"} {
		library := install(t, "")
		env := []string{"PATH=/usr/bin:/bin", "LD_PRELOAD=" + library}
		if said, loaded := seen(env, "sh", "-c", removal+" "+library+"; env -i "+starter); said != "\n<nil>" || loaded > 0 {
			t.Errorf("after %s: %d, %s", removal, loaded, said)
		}
	}
}

func TestTheSpareStandsInForALibraryThatHasGone(t *testing.T) {
	spare := NewSpare()
	defer spare.Close()
	starter, library := build(t, "gcc"), install(t, spare.Path)
	spare.Fill([]string{Variable + "=" + library})
	env := []string{"PATH=/usr/bin:/bin", "LD_PRELOAD=" + library}
	if said, loaded := seen(env, "sh", "-c", "rm "+library+"; env env -i "+starter); said != "\n<nil>" || loaded != 1 {
		t.Errorf("%d, %s", loaded, said)
	}
}

func TestALibraryInAnotherUsersDirectoryIsNotLoaded(t *testing.T) {
	if os.Geteuid() != 0 {
		tracertest.Skip(t, "this test needs root")
	}
	library := install(t, "")
	if err := os.Chown(filepath.Dir(filepath.Dir(library)), 65534, 65534); err != nil {
		t.Fatal(err)
	}
	wantAsBare(t, library, 0, nil, "env", build(t, "gcc"))
}

func TestAPathThatWouldBeSplitIsRefused(t *testing.T) {
	for _, path := range []string{"/a b/c/d", "/a:b/c/d", "/$LIB/c/d", "/" + strings.Repeat("a/", 600)} {
		if _, err := Library(path, "", nil); err == nil {
			t.Errorf("%q was taken", path)
		}
	}
}
