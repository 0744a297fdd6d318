//go:build linux && cgo

package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReadersOnOddPathsDamagedFilesAndNewerFormats(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	good := filepath.Join(t.TempDir(), "mes données", "実行 1")
	gpuprof(t, nil, "run", "-o", good, "--", "sh", "-c", shellMarks+"for _ in $(seq 0 40); do mark step; done").finish(0)
	only := func(pattern string) (name string, content []byte) {
		paths, _ := filepath.Glob(filepath.Join(good, pattern))
		if len(paths) != 1 {
			t.Fatalf("%s matches %q", pattern, paths)
		}
		content, err := os.ReadFile(paths[0])
		must(err)
		return strings.TrimPrefix(paths[0], good), content
	}
	copyWith := func(name string, content []byte) string {
		dir := filepath.Join(t.TempDir(), "copie é")
		must(os.CopyFS(dir, os.DirFS(good)))
		must(os.WriteFile(filepath.Join(dir, name), content, 0o644))
		return dir
	}
	// read requires every reader's exit status, and gives what each printed.
	read := func(dir string, status, checkStatus int) map[string]string {
		said := map[string]string{}
		for _, args := range [][]string{{"report"}, {"check", "--max", "step.p50=1h"}, {"diff", good}, {"export"}, {"watch"}} {
			reader := gpuprof(t, nil, append(args, dir)...)
			reader.finish(map[bool]int{true: checkStatus, false: status}[args[0] == "check"])
			said[args[0]] = reader.stdout.String() + reader.stderr.String()
		}
		return said
	}
	wantFrom := func(said map[string]string, phrase string, readers ...string) {
		t.Helper()
		for _, reader := range readers {
			if !containsWords(said[reader], phrase) {
				t.Errorf("%s does not say %q:\n%.2000s", reader, phrase, said[reader])
			}
		}
	}
	wantSteps := func(said map[string]string) {
		t.Helper()
		wantFrom(said, "40 steps", "report")
		wantFrom(said, "p50", "diff")
		wantFrom(said, "step 39", "export")
		wantFrom(said, "FINISHED step 40", "watch")
	}

	wantSteps(read(good, 0, 0))
	tablePath, table := only("steps/*.parquet")
	corrupt := bytes.Clone(table)
	copy(corrupt[4:], bytes.Repeat([]byte{0xff}, len(table)/3))
	for name, content := range map[string][]byte{
		"steps/truncated.parquet": table[:len(table)/2],
		"steps/corrupt.parquet":   corrupt,
		"steps/empty.parquet":     nil,
		"spans/foreign.parquet":   []byte("step,loss\n0,2.5\n1,2.4\n"),
		strings.Replace(tablePath[1:], ".parquet", " 2.parquet", 1): table,
		strings.Replace(tablePath[1:], "000000", "000001", 1):       table,
		"manifest-cut.json": []byte(`{"format_version": 1, "ru`),
	} {
		said := read(copyWith(name, content), 0, 3)
		wantSteps(said)
		wantFrom(said, name, "report", "check", "export", "diff", "watch")
	}
	for _, pattern := range []string{"steps/*.parquet", "gpu/*.parquet"} {
		name, _ := only(pattern)
		lacking := copyWith(name, nil)
		must(os.Remove(filepath.Join(lacking, name)))
		wantPhrases(t, reads(t, 0, "report", lacking), "incomplete", name[1:]+": it is missing")
		wantPhrases(t, reads(t, 3, "check", "--max", "step.p50=1h", lacking), name[1:])
	}
	piped := copyWith("manifest-pipe.json", nil)
	output(t, shell(piped, "rm manifest-pipe.json; mkfifo manifest-pipe.json steps/pipe.parquet"))
	wantFrom(read(piped, 0, 3), "not a regular file", "report", "check", "export", "diff", "watch")

	manifest, _ := only("manifest-*.json")
	wantFrom(read(copyWith(manifest, []byte(`{"format_version": 99}`)), 2, 2), "format version 99", "report", "check", "diff", "export", "watch")
}
