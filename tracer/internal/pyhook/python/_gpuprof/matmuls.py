"""Counts the float32 matrix work of a pass, from the shapes in its autograd graph. It unpacks no saved tensor."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

from .context import tell, users_line

torch: Any = sys.modules["torch"]

_MAX_NODES = 50_000
# Each has the place of its first factor among its inputs.
_PRODUCTS = {"MmBackward0": 0, "BmmBackward0": 0, "AddmmBackward0": 1, "BaddbmmBackward0": 1}
_CONVOLUTION, _COMPILED = "ConvolutionBackward0", "CompiledFunctionBackward"

_passes = 0
_sums: Counter[str] = Counter()


def add_pass(roots: Sequence[Any]) -> None:
    global _passes
    with torch._C.DisableTorchFunction():
        on_cards = [root for root in roots if isinstance(root, torch.Tensor) and root.is_cuda]
        first_nodes = [root.grad_fn for root in on_cards]
        if not on_cards:
            return
        card = torch.cuda.get_device_properties(on_cards[0].get_device())
    _passes += 1
    for node in _graph_of(first_nodes):
        _count(node)
    for key, total in _sums.items():
        tell(key, total // _passes)
    tell("torch.backward.line", users_line(), unless="")
    tell("cuda.capability", f"{card.major}.{card.minor}")
    tell("cuda.sms", card.multi_processor_count)


def _graph_of(nodes: list[Any]) -> Iterator[Any]:
    seen = {None, *nodes}
    for node in filter(None, nodes):
        yield node
        for earlier, _ in node.next_functions:
            if earlier not in seen and len(nodes) < _MAX_NODES:
                seen.add(earlier)
                nodes.append(earlier)


def _float32_shape(node: Any, output: int = 0) -> list[int]:
    """Gives that of one of the outputs of a node's operation, or [] unless that is a plain float32 tensor on a card."""
    if not hasattr(type(node), "_input_metadata"):
        return []  # It is None, or from an older PyTorch.
    known = node._input_metadata[output]
    is_on_cpu = getattr(getattr(known, "device", None), "type", "cuda") != "cuda"
    return [] if known.dtype != torch.float32 or known.is_nested_tensor or is_on_cpu else list(known.shape)


def _count(node: Any) -> None:
    """Forward has one product, and backward another for each factor that has a gradient."""
    name = type(node).__name__
    if isinstance(node, torch.autograd.function.BackwardCFunction) or not hasattr(
        type(node), "_input_metadata"
    ):
        tell("torch.hides_operations", True)
    if name in _PRODUCTS and (result := _float32_shape(node)):
        left, right = (_float32_shape(*edge) for edge in node.next_functions[_PRODUCTS[name] :])
        terms = left[-1] if left else right[-2] if right else 0
        _sums["torch.fp32_matmul_flops"] += 2 * prod(result) * terms * (1 + bool(left) + bool(right))
    elif name == _CONVOLUTION and (result := _float32_shape(node)) and not node._saved_transposed:
        images, weight = (_float32_shape(*edge) for edge in node.next_functions[:2])
        terms = prod(weight[1:]) if weight else 0
        _sums["torch.fp32_conv_flops"] += 2 * prod(result) * terms * (2 + bool(images))
    elif name == _COMPILED:
        _sums["torch.fp32_matmul_flops"] += _compiled_flops(node)


def _compiled_flops(node: Any) -> int:
    """A compiled graph hides its products, but keeps their factors. Under autocast it keeps them in half precision."""
    kept = [getattr(each, "data", None) for each in getattr(node, "_raw_saved_tensors", ())]
    shapes = [
        tuple(each.shape) for each in kept if isinstance(each, torch.Tensor) and each.dtype == torch.float32
    ]
    weights = {frozenset(shape) for edge in node.next_functions if len(shape := _float32_shape(*edge)) == 2}
    factors = [shape for shape in shapes if len(shape) == 2 and frozenset(shape) in weights]
    # Of the inputs that would fit a weight, the shortest is taken, so this is too low if anything.
    inputs = [shape for shape in shapes if len(shape) == 2 and frozenset(shape) not in weights]
    return sum(
        6 * prod(factor) * min((rows for rows, width in inputs if width in factor), default=0)
        for factor in factors
    )
