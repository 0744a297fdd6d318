package model

// Span is the ranges of one name, or the checkpoints, over all processes. For a
// framework's ranges, the distribution is of their sum in a step.
type Span struct {
	Name    string `json:"name"`
	Kind    string `json:"kind"`
	Count   int64  `json:"count"`
	TotalNS int64  `json:"total_ns"`
	Distribution
}

// Metric is a value that the job reported. A NaN or an infinity is nil.
type Metric struct {
	Name      string   `json:"name"`
	Count     int64    `json:"count"`
	NotFinite int64    `json:"not_finite"`
	First     *float64 `json:"first"`
	Last      *float64 `json:"last"`
	Min       *float64 `json:"min"`
	Max       *float64 `json:"max"`
}
