#!/usr/bin/env bash
# test.sh GO-TEST-FLAG... installs what it can, runs the tests of $PACKAGES or else all, and lists what was skipped.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=cmd/internal/dev/setup/lib.sh
. "$here/lib.sh"

"$here/install.sh" test

# A test skips unless its variable is set.
for pair in TORCH=torch-new OLDEST_TORCH=torch-oldest FRAMEWORKS=frameworks JAX=jax CONTAINERS=containers NOMAD=nomad TOOLS=tools NVIDIA=nv RIVALS=rivals SPARK=spark OLD_GLIBC=cc-amd64; do
	[ ! -e "$cache/${pair#*=}/.made-from" ] || export "GPUPROF_TEST_${pair%=*}=$cache/${pair#*=}"
done
if [ -e "$cache/python-3.14t/.made-from" ]; then
	pythons=("$cache"/python-3.* "$cache/torch-oldest" "$cache/torch-new")
	GPUPROF_TEST_PYTHONS=$(IFS=:; echo "${pythons[*]}")
	export GPUPROF_TEST_PYTHONS
fi
[ ! -e "$cache/kernels/6.12/vmlinuz" ] || export GPUPROF_TEST_KERNELS=$cache/kernels
[ ! -e "$cache/systems/trixie/.made-from" ] || export GPUPROF_TEST_SYSTEMS=$cache/systems

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GPUPROF_TEST_SKIPS=$scratch/skips
touch "$GPUPROF_TEST_SKIPS"

go_test=(go test -count=1 -vet=off -timeout 40m "$@")
if [ "$(id -u)" != 0 ] && can_be_root; then
	# Some tests build programs, so root needs Go on its PATH and a cache of its own.
	go_test+=(-exec "sudo -E env 'PATH=$PATH' 'GOCACHE=$cache/root-go-build' 'GOFLAGS=${GOFLAGS:-} -buildvcs=false'")
fi

status=0
# One package at a time, since many time real jobs.
# shellcheck disable=SC2086 # It is a list.
"${go_test[@]}" -p 1 ${PACKAGES:-./...} || status=$?
sort "$GPUPROF_TEST_SKIPS" | awk -F '\t' '$1 != why { print "\nSkipped, because " (why = $1) ":" } { print "  " $2 }'
exit $status
