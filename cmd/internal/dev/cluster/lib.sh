# shellcheck shell=bash
# What the private clusters share. DIR holds a cluster's files, and SHARED lists directories that its
# user must reach, each of which is mounted under DIR/shared. All that a cluster starts lives below
# one cgroup in each hierarchy. The memory hierarchy of version 1 is left out, so that the caller's limit holds.

v1_controllers=(freezer cpuset cpu cpuacct devices blkio pids)

is_v2() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

hierarchies() { if is_v2; then echo .; else echo "${v1_controllers[@]}" unified; fi; }

own_cgroup() { echo "gpuprof-test-$(cksum <<<"$DIR" | cut -d ' ' -f 1)"; }

# join_cgroup NAME moves this shell into a new cgroup of the cluster's.
join_cgroup() {
	local hierarchy dir part controller file
	for hierarchy in $(hierarchies); do
		dir=/sys/fs/cgroup/$hierarchy
		for part in "$(own_cgroup)" "$1"; do
			if is_v2; then
				for controller in $(<"$dir/cgroup.controllers"); do echo "+$controller" >"$dir/cgroup.subtree_control"; done
			fi
			mkdir -p "$dir/$part"
			if [ "$hierarchy" = cpuset ]; then
				for file in cpuset.cpus cpuset.mems; do cat "$dir/$file" >"$dir/$part/$file"; done
			fi
			dir=$dir/$part
		done
		echo $BASHPID >"$dir/cgroup.procs"
	done
}

# mount_cgroups VERSION, in new mount and cgroup namespaces, makes this shell's cgroup look like a whole machine's.
mount_cgroups() {
	local controller
	umount -l /sys/fs/cgroup
	if [ "$1" = v2 ]; then
		mount -t cgroup2 none /sys/fs/cgroup
		return
	fi
	mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
	for controller in "${v1_controllers[@]}"; do
		mkdir "/sys/fs/cgroup/$controller"
		mount -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller"
	done
	mkdir /sys/fs/cgroup/unified
	mount -t cgroup2 none /sys/fs/cgroup/unified
}

# make_users adds two that exist only in the cluster, which has no DNS.
make_users() {
	mkdir -p "$DIR"/{etc,home,shared}
	chown 4242:4242 "$DIR/home"
	printf '%s\n' '127.0.0.1 localhost' '10.77.0.1 ctl' '10.77.0.11 n1' '10.77.0.12 n2' >"$DIR/etc/hosts"
	{ cat /etc/passwd; printf '%s\n' "trainer:x:4242:4242::$DIR/home:/bin/sh" 'other:x:4243:4243::/:/bin/sh'; } >"$DIR/etc/passwd"
	{ cat /etc/group; printf '%s\n' trainer:x:4242: other:x:4243:; } >"$DIR/etc/group"
	printf '%s: files\n' passwd group hosts >"$DIR/etc/nsswitch.conf"
}

# become_host NAME, in new namespaces, gives this shell the cluster's view of a machine.
become_host() {
	local file dir
	hostname "$1"
	ip link set lo up
	mount -t tmpfs -o mode=755 tmpfs /run
	mkdir -p "$DIR/var-spool/$1" /var/spool
	mount --bind "$DIR/var-spool/$1" /var/spool
	for file in hosts passwd group nsswitch.conf; do mount --bind "$DIR/etc/$file" "/etc/$file"; done
	while read -r -d : dir; do
		mkdir -p "$DIR/shared/${dir##*/}"
		mount --bind "$dir" "$DIR/shared/${dir##*/}"
	done <<<"$SHARED:"
}

# start NAME UNSHARE_FLAGS ARGUMENT... runs this script again, as a daemon in namespaces of its own.
start() {
	(
		join_cgroup "$1"
		exec env -i PATH="/usr/sbin:/usr/bin:$DIR/bin" DIR="$DIR" SHARED="$SHARED" setsid unshare "$2" "$0" "${@:3}"
	) </dev/null >"$DIR/$1.out" 2>&1 &
}

# await WHAT COMMAND...
await() {
	local _
	for _ in $(seq 600); do
		"${@:2}" 2>/dev/null && return
		sleep 0.1
	done
	tail "$DIR"/*.out >&2
	echo "Gave up waiting for $1." >&2
	return 1
}

# cluster_cgroups lists the cluster's own in each hierarchy.
cluster_cgroups() {
	local hierarchy name
	name=$(own_cgroup)
	for hierarchy in $(hierarchies); do
		[ ! -d "/sys/fs/cgroup/$hierarchy/$name" ] || echo "/sys/fs/cgroup/$hierarchy/$name"
	done
}

cluster_pids() {
	cluster_cgroups | xargs -r -I DIR find DIR -name cgroup.procs -exec cat {} + 2>/dev/null | sort -u
}

# stop_cluster ends, by pid, what is in the cluster's cgroups, and removes them.
stop_cluster() {
	local pids _
	for _ in $(seq 600); do
		mapfile -t pids < <(cluster_pids)
		[ ${#pids[@]} -gt 0 ] || break
		kill -KILL "${pids[@]}" 2>/dev/null || true
		sleep 0.1
	done
	cluster_cgroups | xargs -r -I DIR find DIR -depth -type d -exec rmdir {} +
}

: "${DIR:?set DIR to a scratch directory}" "${SHARED:?set SHARED to directories, with colons between}"
# shellcheck disable=SC2034 # The scripts that source this use it.
CGROUPS=$(if is_v2; then echo v2; else echo v1; fi)
