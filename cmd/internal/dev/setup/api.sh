#!/usr/bin/env bash
# api.sh COMMIT fails if a Go program that was written against that commit would no longer compile.
set -euo pipefail
module=$(go list -m)
apidiff() { go run golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f -m "$@"; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

git archive "$1" | tar -x -C "$scratch"
(cd "$scratch" && apidiff -w api "$module")
# tracertest is only for this module's own tests.
apidiff -incompatible "$scratch/api" "$module" 2>&1 |
	sed '/^Ignoring internal/d; \|^- ./tracer/tracertest\.|d' | tee "$scratch/changes"
[ ! -s "$scratch/changes" ]
