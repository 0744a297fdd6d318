package summary

// These are for the tests that build their rows with reporttest, which imports this package.
type (
	Recorders = recorders
	Metrics   = metrics
	WallTime  = wallTime
)
