package tracertest

import (
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
)

var awkward = []string{
	"",
	"0",
	"-1",
	"9223372036854775807",
	"1e309",
	"NaN",
	".",
	",",
	":",
	"=",
	"-",
	" ",
	"\n",
	"\x00",
	"\xff\xff\xff\xff",
	"\xff\xff\xff\x7f",
	"é",
	"null",
	"\"",
	"{}",
	"[]",
}

// Fuzz checks each seed and then, since Go's fuzzer cannot be seeded, so many mutants of it that follow from
// RAPID_SEED. Under `go test -fuzz`, it leaves the mutants to that.
func Fuzz(f *testing.F, mutants int, check func(t *testing.T, input string), seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	if flag.Lookup("test.fuzz").Value.String() != "" {
		mutants = 0
	} else if testing.Short() {
		mutants /= 10
	}
	number, _ := strconv.ParseUint(os.Getenv("RAPID_SEED"), 10, 64)
	f.Fuzz(func(t *testing.T, seed string) {
		input, random, finished := seed, rand.New(rand.NewPCG(number, uint64(len(seed)))), false
		defer func() {
			if !finished || t.Failed() {
				t.Logf("the input was %.2000q", input)
			}
		}()
		check(t, input)
		for i := 0; i < mutants && !t.Failed(); i++ {
			input = mutate(random, seed)
			check(t, input)
		}
		finished = true
	})
}

func mutate(random *rand.Rand, seed string) string {
	data := []byte(seed)
	for range 1 + random.IntN(3) {
		from := random.IntN(len(data) + 1)
		to := min(from+random.IntN(6), len(data))
		piece := []byte(awkward[random.IntN(len(awkward))])
		switch random.IntN(6) {
		case 0:
			data = slices.Replace(data, from, to, piece...)
		case 1:
			data = slices.Insert(data, random.IntN(len(data)+1), slices.Clone(data[from:to])...)
		case 2:
			data = data[:from]
		case 3:
			copy(data[from:], piece)
		default:
			copy(data[from:], []byte{byte(random.Uint32())})
		}
	}
	return string(data)
}
