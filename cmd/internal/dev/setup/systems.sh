#!/usr/bin/env bash
# Unpacks systemd and a newer Slurm from Debian into $cache/systems/RELEASE, for a guest to boot.
set -euo pipefail
# shellcheck source=cmd/internal/dev/setup/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=cmd/internal/dev/setup/suites.sh
. "$(dirname "$0")/suites.sh"

# system RELEASE PACKAGE... runs no package's scripts, so the guest makes its own users and starts its own services.
system() (
	local home=$cache/systems/$1 package dir
	[ "$(cat "$home/.made-from" 2>/dev/null)" != "$*" ] || return 0
	say "Unpacking from Debian $*"
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	open_suite "$1" "$(debian_mirror)" "$scratch"
	suite_apt get install -qq -y --download-only --no-install-recommends "${@:2}" >/dev/null
	rm -rf "$home"
	for dir in bin sbin lib lib64; do
		mkdir -p "$home/usr/$dir"
		ln -s "usr/$dir" "$home/$dir"
	done
	for package in cache/archives/*.deb; do
		dpkg-deb --fsys-tarfile "$package" |
			tar -x -C "$home" --keep-directory-symlink --exclude=./usr/share/{doc,man,locale,info,zoneinfo} --exclude gconv
	done
	echo "$*" >"$home/.made-from"
)

slurm=(systemd dbus mount dash slurmd slurmctld slurm-client munge libstdc++6)
system forky "${slurm[@]}"
system trixie "${slurm[@]}" docker.io docker-cli
