package node

import (
	"math/rand/v2"
	"runtime"
	"time"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"
)

// This file measures a node's CPUs and a directory, to compare nodes by.

// Bench is how fast the CPUs multiply matrices, and how fast a directory reads.
type Bench struct {
	MatrixGFLOPS  float64 `json:"matrix_gflops"`
	MatrixThreads int     `json:"matrix_threads"`
	// ReadBytesPerSecond is nil if reads could not be made to bypass the cache.
	ReadBytesPerSecond *float64 `json:"read_bytes_per_second"`
	// ReadDetail says what was read, or why nothing was.
	ReadDetail string `json:"read_detail"`
}

// side gives gonum 256 blocks to share among threads.
const side = 1024

// timeMatrices multiplies float32 matrices for at least span, on every CPU that this process may use.
func timeMatrices(span time.Duration) (gflops float64, threads int) {
	a, b, product := make([]float32, side*side), make([]float32, side*side), make([]float32, side*side)
	for i := range a {
		a[i], b[i] = 1+rand.Float32(), 1+rand.Float32() // gonum skips zeros.
	}
	products, start := 0.0, time.Now()
	for ; products == 0 || time.Since(start) < span; products++ {
		gonum.Implementation{}.Sgemm(blas.NoTrans, blas.NoTrans, side, side, side, 1, a, side, b, side, 0, product, side)
	}
	return products * 2 * side * side * side / time.Since(start).Seconds() / 1e9, runtime.GOMAXPROCS(0)
}
