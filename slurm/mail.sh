#!/bin/sh
# Slurm's MailProg, which puts the job's use of what it asked for in its end-of-job mail.
gpuprof=${GPUPROF:-/usr/local/bin/gpuprof}

summary() {
	case ${SLURM_JOB_MAIL_TYPE-} in
	*Began*) return ;;
	*Reached*) tries=1 ;;
	# The job's nodes write to the store only after their epilogs. Slurm gives this two minutes.
	*) tries=30 ;;
	esac
	# Slurm's user may read every job, and another with this id may be somebody else's.
	while text=$(timeout 10 "$gpuprof" report --format short --job "$SLURM_JOB_ID" \
		--uid "${SLURM_JOB_UID:-none}" --cluster "${SLURM_CLUSTER_NAME-}" 2>/dev/null); do
		if [ $((tries -= 1)) = 0 ] || ! printf '%s\n' "$text" | grep -q ': RUNNING$'; then
			printf '%s\n' "$text"
			return
		fi
		sleep 3
	done
}

summary | "${GPUPROF_MAIL:-/usr/bin/mail}" "$@"
