package text

import "github.com/gpuprof/gpuprof/report/internal/figures"

const maxFindings = 4

func findingsSection(r *figures.Report) (l lines) {
	for _, f := range r.Findings[:min(len(r.Findings), maxFindings)] {
		l.sayf("%s", f.Summary)
		l.sayf(indent+"%s", f.Evidence)
		l.sayf(indent+"%s", f.Advice)
	}
	l.more(len(r.Findings) - maxFindings)
	return l
}
