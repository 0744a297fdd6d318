#!/usr/bin/env bash
# dist.sh VERSION DIR TARGET... makes archives, packages and their checksums. A target is linux/amd64, darwin/arm64 or the like.
set -euo pipefail
shopt -s inherit_errexit
here=$(dirname "$0")
# shellcheck source=cmd/internal/dev/setup/lib.sh
. "$here/../setup/lib.sh"

export VERSION=$1
mkdir -p "$2"
out=$(realpath "$2")
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
umask 022

# build OUTPUT [LINKER FLAG]
build() { go build -ldflags "-s -w -X main.version=$VERSION ${2:-}" -o "$1" ./cmd/gpuprof; }

archive() { tar -C "$scratch" --owner 0 --group 0 --sort name -czf "$out/$1.tar.gz" "$1"; }

# linux links against glibc 2.28, which is what RHEL 8 has.
linux() {
	local compiler specs=$scratch/specs format
	compiler=$(old_glibc_compiler "$GOARCH")
	# conda's compiler would have the program look for libraries in the compiler's own directory.
	"$compiler" -dumpspecs >"$specs"
	CC=$compiler CGO_ENABLED=1 build "$scratch/gpuprof" "-extldflags=-specs=$specs"

	env -u GOOS -u GOARCH "$here/stage.sh" "$scratch/gpuprof" /usr/local "$scratch/local"
	mv "$scratch/local/usr/local" "$scratch/$1"
	archive "$1"

	rm -rf "${scratch:?}/usr"
	env -u GOOS -u GOARCH "$here/stage.sh" "$scratch/gpuprof" /usr "$scratch"
	cp "$here/nfpm.yaml" "$scratch"
	for format in deb rpm; do
		(cd "$scratch" && "$cache/nfpm/nfpm" package --packager $format --target "$out" >&2)
	done
}

# reader has the commands that read a run, and needs no C compiler.
reader() {
	mkdir "$scratch/$1"
	CGO_ENABLED=0 build "$scratch/$1/"
	env -u GOOS -u GOARCH "$here/stage.sh" /dev/null /doc "$scratch"
	cp -r "$scratch/doc/share/doc/gpuprof/." "$scratch/$1"
	archive "$1"
}

nfpm
for target; do
	export GOOS=${target%/*} GOARCH=${target#*/}
	say "Building for $target"
	if [ "$GOOS" = linux ]; then linux "gpuprof-$VERSION-$GOOS-$GOARCH"; else reader "gpuprof-$VERSION-$GOOS-$GOARCH"; fi
done
cd "$out"
sha256sum gpuprof* >SHA256SUMS
cat SHA256SUMS
