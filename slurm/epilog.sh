#!/bin/sh
# Slurm's Epilog. It gives hooks no PATH, and drains a node whose hook fails or hangs, even for want of gpuprof.
/usr/bin/timeout -s KILL 3 "${GPUPROF:-/usr/local/bin/gpuprof}" slurm epilog "$@" </dev/null >/dev/null 2>&1
exit 0
