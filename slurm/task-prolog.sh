#!/bin/sh
# Slurm's TaskProlog, which gives a recorded job the Python hook. Slurm kills a task whose prolog fails, so this never does.
# It sets GPUPROF_MARKS and adds a library to LD_PRELOAD. The library takes itself out again before the task can look.
# Under Pyxis this runs inside the task's container, so it needs nothing but sh.
(
	PATH=/usr/bin:/bin
	# Slurm starts its own kind of container afterwards, where the library would be missing.
	[ -z "${SLURM_CONTAINER-}" ] || exit
	offer=/run/gpuprof-tasks/$SLURMD_NODENAME-$SLURM_JOB_ID
	# On a busy node, the job's first task can start before its recorder is ready.
	tries=0
	while [ -e "$offer.soon" ] && [ $((tries += 1)) -le 20 ]; do sleep 0.1; done

	# Only the job's user can look inside.
	# shellcheck disable=SC3067 # Every sh on Linux has -O.
	cd -P "$offer" && cd -P ./*/ && [ -p marks ] && [ -O marks ] || exit
	printf 'export GPUPROF_MARKS=%s\n' "$PWD/marks"

	library=$PWD/gpuprof-hook.so
	# -x fails on a file system that is mounted noexec.
	# shellcheck disable=SC3067
	[ -O "$library" ] && [ -r "$library" ] && [ -x "$library" ] || exit
	case ${LD_PRELOAD-} in
	*"$library"*) exit ;;
	*'
'*) exit ;; # Slurm reads a line at a time.
	esac
	# A container's programs may be unable to load it. One that does load it sees nothing, and says nothing.
	seen=$(LD_PRELOAD=$library /bin/sh -c 'echo "${LD_PRELOAD-}"' 2>&1) && [ -z "$seen" ] || exit
	printf 'export LD_PRELOAD=%s\n' "${LD_PRELOAD+$LD_PRELOAD:}$library"
) </dev/null 2>/dev/null || : # Where sh is bash, a job's SHELLOPTS may have errexit.
exit 0
