#!/usr/bin/env bash
# install.sh TARGET... installs what make's targets need: test, test-systems, lint, generate or bench.
# With --debian first it installs only Debian's packages, and with --cache only what goes into the cache.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=cmd/internal/dev/setup/lib.sh
. "$here/lib.sh"

# optional COMMAND... may fail outside CI: the tests that need what it installs then skip.
optional() {
	set +e
	(set -e; "$@")
	local status=$?
	set -e
	[ $status = 0 ] || [ -z "${CI:-}" ]
}

both_tiers_tools() {
	newest_torch
	# conda-forge cannot put tensorboard beside the newest.
	conda_forge torch-oldest 'pytorch-cpu=2.3.*' 'python=3.9' numpy cloudpickle tensorboard
	collect_lazily torch-new torch-oldest
	# With PyTorch's two, these are all the Pythons whose stacks can be read.
	for release in 3.10 3.11 3.12 3.14; do conda_forge "python-$release" "python=$release.*"; done
	conda_forge python-3.14t 'python-freethreading=3.14.*'
	table_readers
	conda_forge nomad 'nomad=1.11.*'
	old_glibc_compiler amd64 >/dev/null
}

test_tools() {
	both_tiers_tools
	conda_forge frameworks 'pytorch-cpu=2.14.*' lightning transformers accelerate
	collect_lazily frameworks
	conda_forge jax jax 'jaxlib=*=cpu*' flax optax keras tensorboard tensorboardx wandb mlflow-skinny dill
	conda_forge rivals py-spy
	conda_forge nv --no-deps cuda-compat-impl cuda-nvml-dev nccl
	conda_forge openssh openssh # Debian's server package would start a system sshd.
}

systems_tools() {
	both_tiers_tools
	conda_forge containers apptainer bubblewrap
	conda_forge spark pyspark 'openjdk=21.*'
	nfpm_source
}

# The solver would otherwise refuse PyTorch's CUDA build on a machine with no GPU.
simulated_card() {
	CONDA_OVERRIDE_CUDA=12.9 conda_forge torch-cuda 'python=3.13' 'pytorch=2.10.0=cuda129*' numpy \
		lightning transformers accelerate cuda-cudart-dev cuda-crt-dev_linux-64 cuda-cupti-dev
	collect_lazily torch-cuda
	"$here/../simcard/build.sh" card "$cache/torch-cuda" "$cache/simcard"
}

into_cache() {
	case $1 in
	test)
		optional test_tools
		optional simulated_card
		;;
	test-systems)
		optional systems_tools
		optional "$here/kernels.sh"
		optional "$here/systems.sh"
		;;
	lint)
		newest_torch # For its type annotations.
		conda_forge linters 'golangci-lint=2.12.*' 'ruff=0.16.*' 'mypy=2.3.*' 'biome=2.4.*' shellcheck
		;;
	bench)
		newest_torch
		table_readers
		conda_forge rivals py-spy
		simulated_card
		;;
	esac
}

from_debian() {
	local both_tiers=(binutils util-linux libcap2-bin iproute2 mount git busybox-static g++)
	both_tiers+=(slurmd slurmctld slurm-client munge)
	case $1 in
	test)
		optional without_services debian "${both_tiers[@]}" \
			chromium fonts-dejavu-core tmux e2fsprogs musl-tools python3 prometheus prometheus-node-exporter
		;;
	test-systems)
		optional without_services debian "${both_tiers[@]}" rpm mandoc qemu-system-x86 cpio debian-archive-keyring
		;;
	generate) debian clang-14 llvm-14 lld-14 libc6-dev-arm64-cross ;;
	bench) without_services debian bpftrace iproute2 slurmd slurmctld slurm-client munge ;;
	esac
}

steps=(from_debian into_cache)
case $1 in
--debian) steps=(from_debian) && shift ;;
--cache) steps=(into_cache) && shift ;;
esac
for step in "${steps[@]}"; do
	for target; do $step "$target"; done
done
