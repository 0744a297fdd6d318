# shellcheck shell=bash
# What the set-up scripts share. Nothing is installed outside the cache but Debian packages.

cache=${GPUPROF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpuprof}

say() { echo "$*" >&2; }
fail() { say "$*"; exit 1; }

can_be_root() { [ "$(id -u)" = 0 ] || sudo true 2>/dev/null; }

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# debian PACKAGE... installs those that are missing.
debian() {
	local package missing=()
	for package; do
		dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	can_be_root || fail "Installing ${missing[*]} from Debian needs root."
	say "Installing from Debian: ${missing[*]}"
	as_root apt-get update -qq &&
		as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# without_services COMMAND... keeps Debian from starting what the command installs. The tests run their own.
without_services() {
	local policy=/usr/sbin/policy-rc.d status=0
	{ [ ! -e $policy ] && can_be_root; } || { "$@"; return; }
	printf '#!/bin/sh\nexit 101\n' | as_root install /dev/stdin $policy
	"$@" || status=$?
	as_root rm $policy
	return $status
}

# conda_forge NAME ARGUMENT... makes the environment $cache/NAME, unless it was made from the same arguments.
conda_forge() {
	local prefix=$cache/$1 installer
	shift
	[ "$(cat "$prefix/.made-from" 2>/dev/null)" != "$*" ] || return 0
	installer=$(type -P micromamba mamba conda | head -n 1) || true
	if [ -z "$installer" ]; then
		(debian micromamba 2>/dev/null) || fail "This needs packages from conda-forge and found no micromamba, mamba or conda; install one of them and try again."
		installer=micromamba
	fi
	say "Installing from conda-forge into $prefix: $*"
	mkdir -p "$cache"
	rm -rf "$prefix"
	"$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
	echo "$*" >"$prefix/.made-from"
}

newest_torch() { conda_forge torch-new 'pytorch-cpu=2.14.*' numpy; }

# collect_lazily NAME... spares an environment's Python a quarter of the time that it takes to import PyTorch and exit.
collect_lazily() {
	local name packages
	for name; do
		for packages in "$cache/$name"/lib/python3*/site-packages; do
			echo 'import atexit, gc; gc.set_threshold(1_000_000); atexit.register(gc.freeze)' >"$packages/collect-lazily.pth"
		done
	done
}
table_readers() { conda_forge tools duckdb-cli python-duckdb pandas pyarrow; }

# old_glibc_compiler GOARCH prints the path of a C compiler whose programs start on glibc 2.28.
old_glibc_compiler() {
	local platform=64
	[ "$1" = amd64 ] || platform=aarch64
	conda_forge "cc-$1" "gcc_impl_linux-$platform=15.*" "sysroot_linux-$platform=2.28"
	echo "$cache/cc-$1"/bin/*-conda-linux-gnu-gcc
}

nfpm_package=github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

nfpm() { [ -x "$cache/nfpm/nfpm" ] || GOBIN=$cache/nfpm go install $nfpm_package; }

# nfpm_source only downloads. What fails is tried again by the build, which shows its errors.
nfpm_source() { [ -x "$cache/nfpm/nfpm" ] || go install -n $nfpm_package 2>/dev/null || nfpm; }
