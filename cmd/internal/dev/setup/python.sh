#!/usr/bin/env bash
# Prints the path of a Python that has PyTorch, installing a CPU build into the cache if none has.
set -euo pipefail
# shellcheck source=cmd/internal/dev/setup/lib.sh
. "$(dirname "$0")/lib.sh"

use_if_it_has_torch() {
	local python
	for python; do
		if "$python" -c 'import torch' 2>/dev/null; then
			command -v "$python"
			exit
		fi
	done
}

use_if_it_has_torch python3 python "$cache/torch-pip/bin/python" "$cache/torch-new/bin/python"

say "No PyTorch here; installing a CPU build into $cache"
if python3 -m venv "$cache/torch-pip" >/dev/null 2>&1 &&
	"$cache/torch-pip/bin/pip" install --quiet --retries 0 --index-url https://download.pytorch.org/whl/cpu torch numpy >/dev/null 2>&1; then
	use_if_it_has_torch "$cache/torch-pip/bin/python"
fi
rm -rf "$cache/torch-pip"

say "pip could not install it; trying conda-forge"
newest_torch
use_if_it_has_torch "$cache/torch-new/bin/python"
fail "The PyTorch in $cache/torch-new does not import; delete that directory and try again."
