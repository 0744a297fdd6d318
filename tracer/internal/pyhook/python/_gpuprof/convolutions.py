"""Counts the FLOPs of a pass's float32 convolutions, from the shapes in its autograd graph. It unpacks no saved tensor."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

torch: Any = sys.modules["torch"]

_MAX_NODES = 50_000


def fp32_flops(roots: Sequence[Any]) -> int:
    with torch._C.DisableTorchFunction():
        last_nodes = [root.grad_fn for root in roots if isinstance(root, torch.Tensor) and root.is_cuda]
    return sum(
        _flops_of(node) for node in _graph_of(last_nodes) if type(node).__name__ == "ConvolutionBackward0"
    )


def _graph_of(nodes: list[Any]) -> Iterator[Any]:
    seen = {None, *nodes}
    for node in filter(None, nodes):
        yield node
        for earlier, _ in node.next_functions:
            if earlier not in seen and len(nodes) < _MAX_NODES:
                seen.add(earlier)
                nodes.append(earlier)


def _flops_of(node: Any) -> int:
    """Forward has one product, and backward another for each of the weight and the images that has a gradient."""
    result = _float32_shape(node)
    images, weight = (_float32_shape(*edge) for edge in node.next_functions[:2])
    if not result or not weight or node._saved_transposed:
        return 0
    return 2 * prod(result) * prod(weight[1:]) * (2 + bool(images))


def _float32_shape(node: Any, output: int = 0) -> list[int]:
    """Gives that of one of the outputs of a node's operation, or [] if that is not float32."""
    if not hasattr(type(node), "_input_metadata"):
        return []  # It is None, or from an older PyTorch.
    known = node._input_metadata[output]
    return list(known.shape) if known.dtype == torch.float32 else []
