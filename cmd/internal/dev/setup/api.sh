#!/usr/bin/env bash
# api.sh COMMIT fails if today's code breaks the Go API that the commit promised. docs/development.md says what that is.
set -euo pipefail
module=$(go list -m)
apidiff() { go run golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f "$@"; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git archive "$1" | tar -x -C "$scratch"

# The commit's own Examples run in place of today's.
overlay='' packages=()
for file in $(git ls-tree -r --name-only "$1" | grep '/example_test.go$'); do
	overlay+="${overlay:+,}\"$file\":\"$scratch/$file\""
	packages+=("./$(dirname "$file")")
done
echo "{\"Replace\":{$overlay}}" >"$scratch/overlay.json"
go test -overlay "$scratch/overlay.json" -vet=off -run '^Example' "${packages[@]}"

# The Examples reach every exported type of these packages. Feed, Snapshot and Status are for recorders.
for package in report tracer/trace; do
	types=$(cd "$scratch" && apidiff -w api "$module/$package" && go doc -all "./$package" | sed -n 's/^type \([A-Z]\w*\).*/\1/p')
	apidiff -incompatible "$scratch/api" "$module/$package" |
		sed -En "/\)\.(Feed|Snapshot|Status):/d; /^- \(?\*?(${types//$'\n'/|})\b/p"
done | tee "$scratch/changes"
[ ! -s "$scratch/changes" ]
