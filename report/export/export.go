// Package export writes a run for pprof or TensorBoard.
package export

// Options says what to export.
type Options struct {
	// Dirs are the parts of one run.
	Dirs []string
	// Steps is "A:B" for steps A to B-1, or empty for all. Only TensorBoard takes it.
	Steps string
	// Warn, if set, gets a line for each file that could not be read.
	Warn func(string)
}

func (opts Options) warn(damaged []error) {
	for _, problem := range damaged {
		if opts.Warn != nil {
			opts.Warn(problem.Error())
		}
	}
}
