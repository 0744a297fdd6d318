#!/bin/sh
# A hook for enroot, which gpuprof's package and its prolog put in hooks.d.
# Under Pyxis, Slurm runs its TaskProlog inside the task's container, and kills the task if the script is not there.
# This binds gpuprof's script into each job's containers, with the job's Python hook. enroot stops if a hook fails.
(
	PATH=/usr/bin:/bin
	[ -n "${SLURM_JOB_ID-}" ] || exit
	offers=/run/gpuprof-tasks

	# share gives a file or a directory the same path in the container.
	share() {
		[ -e "$1" ] || return 0
		path=$(printf '%s\n' "$1" | sed 's/ /\\040/g')
		printf '%s %s none x-create=auto,bind,nofail,silent\n' "$path" "$path" >>"$ENROOT_MOUNTS"
	}

	share /usr/share/gpuprof/slurm/task-prolog.sh
	share /usr/local/share/gpuprof/slurm/task-prolog.sh
	share "$(readlink $offers/.task-prolog)"

	offer=$offers/${SLURMD_NODENAME-}-$SLURM_JOB_ID
	tries=0
	while [ -e "$offer.soon" ] && [ $((tries += 1)) -le 20 ]; do sleep 0.1; done
	directory=$(readlink "$offer") || exit
	share $offers
	share "$directory"
) </dev/null >/dev/null 2>&1 || :
exit 0
