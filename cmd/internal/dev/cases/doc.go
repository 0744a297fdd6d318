// Package cases has jobs whose right answers are known, and replays their recordings.
//
// The scripts here are the jobs. `make fixtures` runs them under gpuprof and keeps each one's journal
// in testdata/CARD/CASE.WAY.jsonl.bz2, where CARD is cpu, simulated-card or real-card. The tests put every fixture
// through today's step builder, hang watcher, writer and report, and hold it to its answer.
//
// The JSON files here have an entry for each case:
//
//	job       The script, from this directory.
//	args      Its arguments. The default is the case's name.
//	python    Its environment, as in GPUPROF_TEST_TORCH. The default is TORCH, and CARD is for a GPU job.
//	ranks     How many ranks torchrun starts, if any. torchrun has more of that command's flags.
//	flags     gpuprof's flags.
//	env       Variables for the job.
//	ways      How it is recorded: as a "user", as "root", or by "ebpf" with no hook. The default is the first two.
//	on_hang   What ends a job once it is found to hang: "release" makes a file that it waits for, or "terminate".
//	answer    What the report must say, whichever way. answers.py describes the form.
//	details   What more it must say, by way. With no answer, only these ways have fixtures.
//	later     The right answer in words, for a case that gpuprof does not yet get right in full.
//	basis     What the first finding's cost must be: "measured", or "upper_bound" if that will do. It needs a twin.
//	twin      Another case that is this job with that finding's advice applied. The default is the job itself, which
//	          is recorded as CASE-fixed, with twin_args for its arguments or else with FIXED in its environment.
//	twin_answer  What the twin's report must say. This gives a twin to a finding that has no cost, too.
//
// An answer is held to the JSON report, with two additions. "text" is all that gpuprof printed, on one line,
// and a finding's "where" has the "source" of its line.
package cases
