#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process, or a service of its systemd. Each line from the second serial port is a script,
# which runs in an empty directory; the answer is that directory, as a line.
if [ $$ = 1 ]; then
	/bin/busybox --install -s /bin
	mkdir -p /proc /sys /dev /tmp
	mount -t proc proc /proc
	mount -t sysfs sysfs /sys
	mount -t devtmpfs dev /dev
	export PATH=/bin LD_LIBRARY_PATH=/lib
fi

exec <>/dev/ttyS1 >&0
stty raw -echo
echo ready
while read -r script; do
	echo "$script" | base64 -d >/tmp/script
	cd "$(mktemp -d)" || break
	# The console is all that is left of a guest that hangs.
	{ sh -e /tmp/script </dev/null 2>&1; echo $? >status; } | tee log >/dev/console
	tar -cz . | base64 -w 0
	echo
done
