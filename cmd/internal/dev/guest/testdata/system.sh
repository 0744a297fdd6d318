#!/usr/bin/busybox sh
# shellcheck shell=dash
# The first process of a guest that has Debian's packages unpacked. It does what their scripts would have, and becomes systemd.
/usr/bin/busybox --install -s /usr/bin 2>/dev/null
export PATH=/usr/sbin:/usr/bin
mkdir -p /proc /sys /dev /tmp /run /root /home /var/log /var/tmp /var/spool/slurmd /var/spool/slurmctld /etc/gpuprof /new
chmod 755 /
chmod 1777 /tmp /var/tmp
for daemon in slurmctld slurmd slurmstepd; do
	[ -e /usr/sbin/$daemon ] || ln -s $daemon-wlm /usr/sbin/$daemon
done
for account in root:0 messagebus:100 munge:101 slurm:102 trainer:4242 other:4243 nobody:65534; do
	echo "${account%:*}:x:${account#*:}:${account#*:}::/home:/bin/sh" >>/etc/passwd
	echo "${account%:*}:x:${account#*:}:" >>/etc/group
done
echo '127.0.0.1 localhost n1' >/etc/hosts
echo n1 >/etc/hostname
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
echo ID=debian >/etc/os-release
chown slurm: /var/spool/slurmctld
chown trainer: /home

units=/etc/systemd/system
# Nothing else of a real boot is needed, and emulation is slow.
rm -r /usr/lib/systemd/system/*.wants /usr/lib/systemd/system-generators
printf '%s\n' '[Service]' 'ExecStart=/usr/bin/busybox sh /serve.sh' 'Environment=PATH=/usr/sbin:/usr/bin' 'KillMode=none' >$units/scripts.service
printf '%s\n' '[Unit]' 'Wants=scripts.service systemd-journald.service dbus.socket' >$units/tests.target
printf '%s\n' '[Manager]' 'DefaultTimeoutStartSec=300' >/etc/systemd/system.conf
ip link set lo up
ip addr add 10.77.0.1/32 dev lo # Slurm resolves no name on a machine that has only 127.0.0.1.

# A container cannot pivot away from the first file system, so the root becomes a mount of its own.
mount --bind / /new
cd /new && mount --move . / && exec chroot . /usr/lib/systemd/systemd --unit=tests.target
