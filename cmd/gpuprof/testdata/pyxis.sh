#!/usr/bin/env bash
# pyxis.sh CLUSTER COMMAND... stands for Pyxis and enroot. It runs enroot's hooks, and enters a container that has the
# mounts that they ask for, and its own /run and /var/tmp. There it does what Slurm does before a task.
set -eu
cluster=$1

case ${STAGE-} in
'') STAGE=build exec unshare --map-root-user --mount "$0" "$@" ;;
build)
	root=$(mktemp -d -p .)
	mount -t tmpfs none "$root"
	export ENROOT_MOUNTS=$root/fstab
	for path in /usr /bin /lib /lib64 /etc /proc /dev "$cluster/shared"; do
		[ ! -e "$path" ] || echo "$path $path"
	done >"$ENROOT_MOUNTS"
	for hook in "$cluster"/enroot/hooks.d/*.sh; do [ ! -x "$hook" ] || "$hook"; done
	while read -r from to _; do
		if [ -d "$from" ]; then mkdir -p "$root$to"; elif [ ! -e "$root$to" ]; then install -D /dev/null "$root$to"; fi
		mount --rbind "$from" "$root$to"
	done <"$ENROOT_MOUNTS"
	mkdir -p "$root/tmp"
	STAGE=task exec /usr/sbin/chroot "$root" "$0" "$@"
	;;
task)
	# The real one has not run it on the host.
	unset GPUPROF_MARKS
	printed=$("$cluster/task-prolog")
	while read -r word variable; do [ "$word" != export ] || export "${variable?}"; done <<<"$printed"
	exec "${@:2}"
	;;
esac
