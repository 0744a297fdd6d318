#!/usr/bin/env bash
# Puts Debian's cloud kernels in $cache/kernels/SERIES/vmlinuz, for QEMU to boot.
set -euo pipefail
# shellcheck source=cmd/internal/dev/setup/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=cmd/internal/dev/setup/suites.sh
. "$(dirname "$0")/suites.sh"

# unpack SERIES RELEASE MIRROR DIR unpacks the release's newest kernel of that series into DIR/root.
unpack() (
	local package
	open_suite "$2" "$3" "$4" &&
		package=$(suite_apt cache pkgnames "linux-image-$1." | grep -- '-cloud-amd64$' | sort -V | tail -n 1) &&
		say "Fetching $package from Debian $2" &&
		suite_apt get download -qq "$package" &&
		dpkg -x "$package"_*.deb root
)

# kernel SERIES RELEASE
kernel() {
	local home=$cache/kernels/$1
	[ ! -s "$home/vmlinuz" ] || return 0
	mkdir -p "$home"
	scratch=$(realpath "$(mktemp -d "$home/scratch.XXXXXX")")
	trap 'rm -rf "$scratch"' EXIT
	# A release leaves the mirrors for the archive some time after its end of life.
	unpack "$1" "$2" "$(debian_mirror)" "$scratch" || unpack "$1" "$2" http://archive.debian.org/debian "$scratch" ||
		fail "Cannot get Linux $1 from Debian $2; put an x86-64 kernel with BTF and uprobes at $home/vmlinuz and try again."
	mv "$scratch"/root/boot/vmlinuz-* "$home/vmlinuz"
	rm -rf "$scratch"
}

kernel 5.10 bullseye
kernel 6.1 bookworm
kernel 6.12 trixie
