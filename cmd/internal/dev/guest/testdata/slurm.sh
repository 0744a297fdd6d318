# shellcheck shell=dash
# Starts a one-node Slurm on cgroup version 2, with gpuprof's hooks and a user named trainer.
mkdir -p /etc/slurm /run/munge /var/log /var/spool /home /sys/fs/cgroup
printf '%s\n' root:x:0:0::/:/bin/sh trainer:x:4242:4242::/home:/bin/sh >/etc/passwd
printf '%s\n' root:x:0: trainer:x:4242: >/etc/group
echo '127.0.0.1 localhost n1' >/etc/hosts
chown 4242:4242 /home
chmod 755 /
hostname n1
ip link set lo up
ip addr add 10.77.0.1/32 dev lo # Slurm resolves no name on a machine that has only 127.0.0.1.
mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /sys/fs/cgroup/system.slice/slurmd.service
for dir in /sys/fs/cgroup /sys/fs/cgroup/system.slice; do echo '+cpuset +cpu +memory' >$dir/cgroup.subtree_control; done

for hook in prolog epilog; do
	printf '#!/bin/sh\nexec /bin/gpuprof slurm %s\n' $hook >/etc/slurm/$hook
	chmod +x /etc/slurm/$hook
done
# Emulation makes probes dear.
mkdir /etc/gpuprof
echo 'budget = "100%"' >/etc/gpuprof/slurm.toml
printf '%s\n' CgroupPlugin=cgroup/v2 IgnoreSystemd=yes >/etc/slurm/cgroup.conf
cat >/etc/slurm/slurm.conf <<'END'
ClusterName=test
SlurmctldHost=n1(127.0.0.1)
SlurmUser=root
StateSaveLocation=/var/spool
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SlurmdParameters=config_overrides
Prolog=/etc/slurm/prolog
Epilog=/etc/slurm/epilog
PrologFlags=Alloc,Contain
MessageTimeout=60
ReturnToService=2
NodeName=n1 NodeAddr=127.0.0.1 CPUs=2
PartitionName=p Nodes=ALL Default=YES State=UP
END
(umask 077 && head -c 128 /dev/urandom >/etc/munge.key)
munged -f --key-file=/etc/munge.key --log-file=/var/log/munge --seed-file=/run/munge/seed
slurmctld -D -i >/var/log/slurmctld 2>&1 </dev/null &
sh -c 'echo $$ >/sys/fs/cgroup/system.slice/slurmd.service/cgroup.procs; exec slurmd -D' >/var/log/slurmd 2>&1 </dev/null &

await_idle() {
	for _ in $(seq 100); do
		[ "$(timeout 2 sinfo -h -o %t 2>/dev/null)" != idle ] || return 0
		sleep 0.3
	done
	tail /var/log/*
	return 1
}
await_idle
