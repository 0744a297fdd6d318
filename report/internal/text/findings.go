package text

import "github.com/gpuprof/gpuprof/report/internal/figures"

const maxFindings = 4

func findingsSection(r *figures.Report) (l lines) {
	for _, f := range r.Findings[:min(len(r.Findings), maxFindings)] {
		l.sayAll(f.Summary, indent+f.Evidence, indent+f.Advice)
	}
	l.more(len(r.Findings) - maxFindings)
	return l
}
