#!/usr/bin/env bash
# slurm.sh up|down: a private Slurm of two nodes, each in its own namespaces.
# Its hooks are DIR/prolog, DIR/task-prolog and DIR/epilog.
# slurm.sh on HOST UID COMMAND... runs a command on ctl, n1 or n2. slurm.sh pids lists the cluster's processes.
set -eu
# shellcheck source=cmd/internal/dev/cluster/lib.sh
. "$(dirname "$0")/lib.sh"
export SLURM_CONF=$DIR/slurm.conf

configure() {
	local card
	mkdir -p "$DIR"/{state,dev,spool/n1,spool/n2}
	(umask 077 && head -c 128 /dev/urandom >"$DIR/munge.key")
	# Major 60 is reserved for local use, so these open nothing.
	for card in 0 1 2 3; do mknod -m 666 "$DIR/dev/nvidia$card" c 60 "$card"; done
	echo "Name=gpu File=$DIR/dev/nvidia[0-3]" >"$DIR/gres.conf"
	printf '%s\n' "CgroupPlugin=cgroup/$CGROUPS" ConstrainDevices=yes IgnoreSystemd=yes >"$DIR/cgroup.conf"
	: >"$DIR/plugstack.conf"
	cat >"$SLURM_CONF" <<-END
		ClusterName=test
		SlurmctldHost=ctl(10.77.0.1)
		SlurmUser=root
		AuthInfo=socket=$DIR/munge.sock
		StateSaveLocation=$DIR/state
		SlurmdSpoolDir=$DIR/spool/%n
		SlurmctldLogFile=$DIR/ctl.log
		SlurmdLogFile=$DIR/%n.log
		MailProg=/bin/true
		MpiDefault=none
		ProctrackType=proctrack/cgroup
		TaskPlugin=task/cgroup
		SelectType=select/cons_tres
		SelectTypeParameters=CR_CPU
		SlurmdParameters=config_overrides
		SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
		GresTypes=gpu
		Prolog=$DIR/prolog
		Epilog=$DIR/epilog
		TaskProlog=$DIR/task-prolog
		PrologFlags=Alloc,Contain
		# A busy machine must not look like a failure.
		PrologEpilogTimeout=120
		BatchStartTimeout=120
		MessageTimeout=60
		KillWait=60
		ReturnToService=2
		NodeName=n[1-2] CPUs=8 RealMemory=1000 Gres=gpu:4
		PartitionName=p Nodes=ALL Default=YES State=UP
		PartitionName=debug Nodes=ALL State=UP
	END
}

are_idle() { [ "$("$0" on ctl 0 sinfo -h -p p -o '%D %t')" = '2 idle' ]; }

case $1 in
up)
	make_users
	configure
	start ctl -mnu controller
	await slurmctld test -s "$DIR/ctl.pid"
	for node in 1 2; do start "n$node" -mnuC node "$node"; done
	await 'two idle nodes' are_idle
	;;
controller)
	become_host ctl
	ip link add br0 type bridge
	ip addr add 10.77.0.1/24 dev br0
	ip link set br0 up
	munged -f --key-file="$DIR/munge.key" --socket="$DIR/munge.sock" --pid-file="$DIR/munge.pid" --log-file="$DIR/munge.log" --seed-file="$DIR/munge.seed"
	echo $$ >"$DIR/ctl.pid"
	exec slurmctld -D -i
	;;
node)
	become_host "n$2"
	mount_cgroups "$CGROUPS"
	if [ "$CGROUPS" = v2 ]; then
		mkdir -p /sys/fs/cgroup/system.slice/slurmd.service
		echo $$ >/sys/fs/cgroup/system.slice/slurmd.service/cgroup.procs
	fi
	ip link add eth0 type veth peer name "v$2" netns "$(<"$DIR/ctl.pid")"
	ip addr add "10.77.0.1$2/24" dev eth0
	ip link set eth0 up
	nsenter -t "$(<"$DIR/ctl.pid")" -n ip link set "v$2" master br0 up
	echo $$ >"$DIR/n$2.pid"
	exec slurmd -D
	;;
on)
	exec nsenter -t "$(<"$DIR/$2.pid")" -m -n -u env -i -C "$DIR/home" PATH=/usr/sbin:/usr/bin SLURM_CONF="$SLURM_CONF" \
		setpriv --reuid "$3" --regid "$3" --clear-groups "${@:4}"
	;;
pids) cluster_pids ;;
down) stop_cluster ;;
esac
