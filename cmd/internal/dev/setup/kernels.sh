#!/usr/bin/env bash
# Installs QEMU, and puts Debian's cloud kernels in $cache/kernels/SERIES/vmlinuz for it to boot.
set -euo pipefail
# shellcheck source=cmd/internal/dev/setup/lib.sh
. "$(dirname "$0")/lib.sh"

# The mirror from which this machine takes its own release, if that is Debian.
debian_mirror() {
	local codename mirror=
	# shellcheck source=/dev/null
	codename=$(. /etc/os-release && [ "$ID" = debian ] && echo "${VERSION_CODENAME:-}") || true
	if [ -n "$codename" ]; then
		# shellcheck disable=SC2016 # apt expands it.
		mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $codename" 'Component: main' | sed -n 1p)
	fi
	echo "${mirror:-http://deb.debian.org/debian}"
}

# unpack SERIES RELEASE MIRROR DIR unpacks the release's newest kernel of that series into DIR/root.
# apt keeps its state in DIR, so the machine's never hears of another release.
unpack() (
	local package options=(
		-o "Dir::Etc::SourceList=$4/sources.list" -o "Dir::Etc::SourceParts=$4/none"
		-o "Dir::State::Lists=$4/lists" -o "Dir::State::Status=$4/status" -o "Dir::Cache=$4/cache"
		-o APT::Architecture=amd64 -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)"
		-c "$4/apt.conf"
	)
	mkdir -p "$4"/{none,lists/partial,cache} && cd "$4" && touch status || return
	echo '#clear APT::Update::Post-Invoke-Success;' >apt.conf
	echo "deb [arch=amd64 target=Packages signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $3 $2 main" >sources.list
	apt-get "${options[@]}" update -qq &&
		package=$(apt-cache "${options[@]}" pkgnames "linux-image-$1." | grep -- '-cloud-amd64$' | sort -V | tail -n 1) &&
		say "Fetching $package from Debian $2" &&
		apt-get "${options[@]}" download -qq "$package" &&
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

debian qemu-system-x86 busybox-static cpio g++ debian-archive-keyring
kernel 5.10 bullseye
kernel 6.1 bookworm
kernel 6.12 trixie
