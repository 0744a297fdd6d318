#!/usr/bin/env bash
# Installs what a make target needs: test, test-systems, lint, generate or bench.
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

# What both tiers of tests run jobs with.
pythons() {
	newest_torch
	# conda-forge cannot put tensorboard beside the newest.
	conda_forge torch-oldest 'pytorch-cpu=2.3.*' 'python=3.9' numpy cloudpickle tensorboard
	collect_lazily torch-new torch-oldest
	# With PyTorch's two, these are all the Pythons whose stacks can be read.
	for release in 3.10 3.11 3.12 3.14; do conda_forge "python-$release" "python=$release.*"; done
	conda_forge python-3.14t 'python-freethreading=3.14.*'
}

test_tools() {
	pythons
	table_readers
	nomad
	conda_forge frameworks 'pytorch-cpu=2.14.*' lightning transformers accelerate
	collect_lazily frameworks
	conda_forge jax jax 'jaxlib=*=cpu*' flax optax keras tensorboard tensorboardx wandb mlflow-skinny dill
	conda_forge rivals py-spy
	conda_forge spark pyspark 'openjdk=21.*'
	conda_forge nv --no-deps cuda-compat-impl cuda-nvml-dev nccl
	conda_forge openssh openssh # Debian's server package would start a system sshd.
	old_glibc_compiler amd64 >/dev/null
}

systems_tools() {
	pythons
	table_readers
	nomad
	conda_forge containers apptainer bubblewrap
	conda_forge spark pyspark 'openjdk=21.*'
	old_glibc_compiler amd64 >/dev/null
	nfpm_source
}

# The solver would otherwise refuse PyTorch's CUDA build on a machine with no GPU.
simulated_card() {
	CONDA_OVERRIDE_CUDA=12.9 conda_forge torch-cuda 'python=3.13' 'pytorch=2.10.0=cuda129*' numpy \
		lightning transformers accelerate cuda-cudart-dev cuda-crt-dev_linux-64 cuda-cupti-dev
	collect_lazily torch-cuda
	"$here/../simcard/build.sh" card "$cache/torch-cuda" "$cache/simcard"
}

nomad() { conda_forge nomad 'nomad=1.11.*'; }

case $1 in
test)
	optional test_tools
	optional debian g++
	optional simulated_card
	optional debian binutils util-linux libcap2-bin iproute2 chromium fonts-dejavu-core tmux git e2fsprogs mount \
		musl-tools busybox-static python3
	optional without_services debian slurmd slurmctld slurm-client munge prometheus prometheus-node-exporter
	;;
test-systems)
	optional systems_tools
	optional debian binutils util-linux libcap2-bin iproute2 mount rpm mandoc git
	optional "$here/kernels.sh"
	optional "$here/systems.sh"
	;;
lint)
	newest_torch # For its type annotations.
	conda_forge linters 'golangci-lint=2.12.*' 'ruff=0.16.*' 'mypy=2.3.*' 'biome=2.4.*' shellcheck
	;;
generate)
	debian clang-14 llvm-14 lld-14 libc6-dev-arm64-cross
	;;
bench)
	newest_torch
	table_readers
	conda_forge rivals py-spy
	debian bpftrace
	;;
esac
