// Package capability finds out what gpuprof can measure on this node, for this
// user, by trying each thing with the code that a run uses.
package capability

// Result says whether one capability works.
type Result struct {
	ID   string `json:"id"`
	What string `json:"what"`
	// Works is nil if it could not be found out.
	Works *bool `json:"works"`
	// Detail is how it works, or why it does not.
	Detail string `json:"detail"`
	// Remedy is nil if it works.
	Remedy *string `json:"remedy"`
}
