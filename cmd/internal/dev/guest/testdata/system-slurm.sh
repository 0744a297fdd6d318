# shellcheck shell=dash
# Starts a one-node Slurm as Debian's units do, with the hooks that gpuprof ships and four stand-in cards.
mkdir -p /var/log/munge /var/lib/munge
(umask 077 && head -c 128 /dev/urandom >/etc/munge/munge.key)
chown -R munge: /etc/munge /var/log/munge /var/lib/munge
for card in 0 1 2 3; do mknod -m 666 /dev/nvidia$card c 60 $card; done
echo 'Name=gpu File=/dev/nvidia[0-3]' >/etc/slurm/gres.conf
mkdir -p /var/lib/gpuprof /var/lib/textfiles /usr/local/bin
ln -s /usr/bin/gpuprof /usr/local/bin/gpuprof
for hook in prolog epilog; do
	# Emulation is too slow for the scripts' own time limit.
	printf '#!/bin/sh\nSTANDIN_NVML_CARDS=/cards exec /usr/bin/gpuprof slurm %s\n' $hook >/etc/slurm/$hook
	chmod +x /etc/slurm/$hook
done
printf '%s\n' 'budget = "100%"' 'store = "/var/lib/gpuprof"' 'textfile_dir = "/var/lib/textfiles"' >/etc/gpuprof/slurm.toml
printf '%s\n' ConstrainDevices=yes ConstrainRAMSpace=yes >/etc/slurm/cgroup.conf
! slurmd -V | grep -q ' 26' || echo CgroupSlice=hpc.slice >>/etc/slurm/cgroup.conf
cat >/etc/slurm/slurm.conf <<'END'
ClusterName=test
SlurmctldHost=n1(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/spool/slurmctld
SlurmctldPidFile=/run/slurmctld/pid
SlurmdLogFile=/var/log/slurmd
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
Prolog=/etc/slurm/prolog
Epilog=/etc/slurm/epilog
TaskProlog=/etc/slurm/task-prolog.sh
PrologFlags=Alloc,Contain
MessageTimeout=60
ReturnToService=2
NodeName=n1 NodeAddr=127.0.0.1 CPUs=2 RealMemory=600 Gres=gpu:4
PartitionName=p Nodes=ALL Default=YES State=UP
END
systemctl start dbus munge slurmctld slurmd || { journalctl -n 30 _TRANSPORT=stdout + _PID=1 + _TRANSPORT=syslog; cat /var/log/slurmd; exit 1; }
