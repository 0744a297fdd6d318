// Package layout names the files of a run directory, for its writer and its reader.
package layout

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	// RunID is the file whose exclusive creation claims a directory for a run.
	RunID = "run-id"
	// Report is the end-of-run report.
	Report = "report.txt"
	// Simulated is the file that marks a simulated run, and keeps real ones out.
	Simulated = "SIMULATED.txt"
	// CaptureRequest is the file that asks a run's recorders for a capture, until one has planned it.
	CaptureRequest = ".capture-request"
	// StacksRequest is the file that asks them for their processes' stacks, until its maker has the answers.
	StacksRequest = ".stacks-request"
)

// Keys of a Parquet file's metadata.
const (
	VersionKey = "gpuprof.format_version"
	// SimulatedKey is "true" in a simulated run, and absent from a real one.
	SimulatedKey = "gpuprof.simulated"
)

// EarlierReport names the report as it was after an attempt that another has followed.
func EarlierReport(attempt int) string { return fmt.Sprintf("report-%d.txt", attempt) }

// Manifest names a recorder's manifest.
func Manifest(recorder string) string { return "manifest-" + recorder + ".json" }

// IsManifest reports whether name is some recorder's manifest.
func IsManifest(name string) bool {
	return strings.HasPrefix(name, "manifest-") && strings.HasSuffix(name, ".json")
}

// Segment names a recorder's nth file of a table, so that names sort by time.
func Segment(recorder string, n int) string { return fmt.Sprintf("%s-%06d.parquet", recorder, n) }

// IsSegment reports whether name is a file of a table. Hidden files are not:
// macOS leaves one beside each file that it copies.
func IsSegment(name string) bool {
	return strings.HasSuffix(name, ".parquet") && !strings.HasPrefix(name, ".")
}

// RecorderOf undoes Segment, or is empty for another name.
func RecorderOf(segment string) string {
	name := strings.TrimSuffix(segment, ".parquet")
	if recorder := strings.TrimRight(name, "0123456789"); len(name)-len(recorder) >= 6 && strings.HasSuffix(recorder, "-") {
		return strings.TrimSuffix(recorder, "-")
	}
	return ""
}

// NumberOf undoes Segment, for a name that has a recorder.
func NumberOf(segment string) int {
	name := strings.TrimSuffix(segment, ".parquet")
	number, _ := strconv.Atoi(name[strings.LastIndexByte(name, '-')+1:])
	return number
}

// Snapshot names a recorder's summary of its rows.
func Snapshot(recorder string) string { return ".summary-" + recorder }

// Journal names what a recorder keeps, if a developer asks, for tests to replay.
func Journal(recorder string) string { return ".journal-" + recorder + ".gz" }

// Feed names what a recorder keeps up to date for the live views, until it closes.
func Feed(recorder string) string { return ".live-" + recorder }

// Reporter names the file whose exclusive creation picks who reports on so many closed recorders.
func Reporter(closed int) string { return fmt.Sprintf(".reporter-%d", closed) }

// CapturePlan names the file whose exclusive creation settles the steps of a run's nth capture.
func CapturePlan(n int32) string { return fmt.Sprintf(".capture-%d", n) }

// StacksRequestID tells one request from the next by its time and size, so that no recorder has to parse it.
// It is empty if there is none.
func StacksRequestID(dir string) string {
	info, err := os.Lstat(filepath.Join(dir, StacksRequest))
	if err != nil || info.Size() == 0 {
		return ""
	}
	return fmt.Sprint(info.ModTime().Unix(), "-", info.Size())
}

// Cause strips the operation and path from a file error, for messages that
// name the file in their own words.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		return linkErr.Err
	}
	return err
}
