#!/usr/bin/env bash
# test.sh TIER GO-TEST-FLAG... installs what it can, runs a tier's tests, and lists what was skipped.
# A test whose name starts with TestSystems is in the tier test-systems, and any other is in the tier test.
# $PACKAGES narrows either.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=cmd/internal/dev/setup/lib.sh
. "$here/lib.sh"
tier=$1
shift

"$here/install.sh" "$tier"

# offer VARIABLE=DIRECTORY... tells the tests of what is installed. One that needs the other tier's tools is not
# told of them, so it fails in CI.
offer() {
	local pair
	for pair; do
		[ ! -e "$cache/${pair#*=}/.made-from" ] || export "GPUPROF_TEST_${pair%=*}=$cache/${pair#*=}"
	done
}

offer TORCH=torch-new OLDEST_TORCH=torch-oldest NOMAD=nomad TOOLS=tools OLD_GLIBC=cc-amd64
if [ -e "$cache/python-3.14t/.made-from" ]; then
	pythons=("$cache"/python-3.* "$cache/torch-oldest" "$cache/torch-new")
	GPUPROF_TEST_PYTHONS=$(IFS=:; echo "${pythons[*]}")
	export GPUPROF_TEST_PYTHONS
fi

# Go starts packages in the order given, so the longest comes first.
case $tier in
test)
	offer FRAMEWORKS=frameworks JAX=jax NVIDIA=nv RIVALS=rivals CARD=simcard
	choice=-skip
	packages="./cmd/gpuprof ./..."
	;;
test-systems)
	offer CONTAINERS=containers SPARK=spark
	[ ! -e "$cache/kernels/6.12/vmlinuz" ] || export GPUPROF_TEST_KERNELS=$cache/kernels
	[ ! -e "$cache/systems/trixie/.made-from" ] || export GPUPROF_TEST_SYSTEMS=$cache/systems
	choice=-run
	packages="./cmd/internal/dev/guest $(grep -rl --include '*_test.go' '^func TestSystems' . | xargs dirname | sort -u)"
	;;
esac

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GPUPROF_TEST_SKIPS=$scratch/skips
touch "$GPUPROF_TEST_SKIPS"

# Idle threads of the maths libraries would spin on cores that other tests need.
export OPENBLAS_NUM_THREADS=1 KMP_BLOCKTIME=0
# Linking and the unit tests are quicker for collecting less garbage. Tests of real jobs unset it.
export GOGC=400

# Many tests mostly wait, so more run at once than there are cores.
cores=$(nproc)
go_test=(go test -count=1 -vet=off -timeout 1h -p $((cores + 1)) -parallel $((cores * 3)) "$choice" ^TestSystems "$@")
if [ "$(id -u)" != 0 ] && can_be_root; then
	# Some tests build programs, so root needs Go on its PATH and a cache of its own.
	go_test+=(-exec "sudo -E env 'PATH=$PATH' 'GOCACHE=$cache/root-go-build' 'GOFLAGS=${GOFLAGS:-} -buildvcs=false'")
fi

status=0
# shellcheck disable=SC2086 # It is a list.
"${go_test[@]}" ${PACKAGES:-$packages} || status=$?
sort "$GPUPROF_TEST_SKIPS" | awk -F '\t' '$1 != why { print "\nSkipped, because " (why = $1) ":" } { print "  " $2 }'
exit $status
