package sim

// Scenario is the causes of a run's behaviour. Every symptom follows from the model.
type Scenario struct {
	Name string
	// batch is the images in each rank's batch.
	batch int
	// cpus is how many of the node's CPUs the job may use.
	cpus int
	// slowHost multiplies the time that oddRank's host code takes, and poorCooling
	// the degrees that a watt adds to its card.
	slowHost, poorCooling float64
}

// oddRank is the one that is unlike the others, where one is.
const oddRank = 2

// Scenarios lists every scenario, the healthy one first.
var Scenarios = []Scenario{
	{Name: "healthy", batch: fullBatch, cpus: nodeCPUs, slowHost: 1, poorCooling: 1},
	{Name: "input-bound", batch: fullBatch, cpus: 8, slowHost: 1, poorCooling: 1},
	{Name: "straggler", batch: fullBatch, cpus: nodeCPUs, slowHost: 6, poorCooling: 1},
	{Name: "throttled", batch: fullBatch, cpus: nodeCPUs, slowHost: 1, poorCooling: 3.3},
	{Name: "low-work", batch: fullBatch / 8, cpus: nodeCPUs, slowHost: 1, poorCooling: 1},
}

// fill is the batch as a share of one that fills a card.
func (s Scenario) fill() float64 { return float64(s.batch) / fullBatch }
