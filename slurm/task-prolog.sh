#!/bin/sh
# Slurm's TaskProlog, which gives a recorded job the Python hook. Slurm kills a task whose prolog fails, so this never does.
# It sets PYTHONPATH and GPUPROF_MARKS. A shell script sees the longer PYTHONPATH, and Python does not.
(
	PATH=/usr/bin:/bin
	offer=/run/gpuprof-tasks/$SLURMD_NODENAME-$SLURM_JOB_ID
	# On a busy node, the job's first task can start before its recorder is ready.
	tries=0
	while [ -e "$offer.soon" ] && [ $((tries += 1)) -le 20 ]; do sleep 0.1; done

	# Only the job's user can look inside.
	# shellcheck disable=SC3067 # Every sh on Linux has -O.
	cd -P "$offer" && cd -P ./*/ && [ -p marks ] && [ -O marks ] || exit
	case ${PYTHONPATH-} in
	*'
'*) exit ;; # Slurm reads a line at a time.
	*"$PWD"*) path=$PYTHONPATH ;;
	?*) path=$PWD:$PYTHONPATH ;;
	# The hook tells from the ending whether the variable was empty or unset, and shows the job the same.
	*) path=$PWD/${PYTHONPATH+.} ;;
	esac
	printf 'export %s\n' "GPUPROF_MARKS=$PWD/marks" "PYTHONPATH=$path"
) </dev/null 2>/dev/null
exit 0
