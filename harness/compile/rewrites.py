"""Traces a function to a graph, in the form that Inductor makes the fastest CPU code of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from harness.compile import product, torch_private

aten = torch.ops.aten

OPTIONS: dict[str, Any] = {
    "pattern_matcher": False,  # it would undo `_addmm`, and is slow to start
    "cpp.enable_floating_point_contract_flag": "fast",
    "aot_inductor.custom_ops_to_c_shims": {product.operator: [product.DECLARATION]},
}
_SMALL_PRODUCT = 20_000  # multiplications
_NARROW = 16  # columns
_SHORT = 4  # terms of a sum
_WIDE = 64  # the shortest side of a product that repays its conversion to bfloat16
_ALSO_INLINED = ("aten.sum.dim_IntList", "aten._to_copy.default")  # a short sum, and a change of dtype


def trace(function: Callable[..., Any], example: Sequence[Tensor]) -> Any:
    module = torch_private.trace(
        function, example, {aten.mm.default: _product, aten.addmm.default: _addmm, aten.bmm.default: _product}
    )
    _store_costly_values(module)
    return module


def without_autograd(function: Callable[..., list[Tensor]], example: Sequence[Tensor]) -> Any:
    """The same function as plain operators, none of which writes to its argument."""
    return torch_private.trace(
        torch.func.functionalize(torch_private.trace(function, example, {})), example, {}
    )


def in_bf16(function: Callable[..., Any], example: Sequence[Tensor]) -> Any:
    """The same function with its wide products in bfloat16. The weights and all else stay as they are."""

    def rounded(a: Tensor, b: Tensor) -> Any:
        if a.dtype != torch.float32 or min(*a.shape[-2:], b.shape[-1]) < _WIDE:
            return NotImplemented
        return (a.bfloat16() @ b.bfloat16()).float()

    return torch_private.trace(
        function, example, {aten.mm.default: rounded, aten.addmm.default: _addmm, aten.bmm.default: rounded}
    )


def _product(a: Tensor, b: Tensor) -> Any:
    """Of two matrices, or of a pair for each seed."""
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    small = rows * inner * columns <= _SMALL_PRODUCT
    # Vectors run along the columns of the result, or along the sum where both sides are contiguous in it.
    if 1 < columns < min(rows, _NARROW) and not (small and a.stride(-1) == 1):
        return (b.mT @ a.mT).mT.contiguous()
    if small or 1 in (rows, columns) or inner <= _SHORT:  # a loop, which Inductor fuses with its neighbours
        if rows > 1 and inner < _NARROW <= columns:
            return (a.unsqueeze(-1) * _contiguous(b).unsqueeze(-3)).sum(-2)
        return (a.unsqueeze(-2) * b.mT.unsqueeze(-3)).sum(-1)
    if a.dtype == torch.float32 and product.is_used():
        # It copies its right side, so a small batch goes there in place of a wide layer's many weights.
        if a.stride(-1) == b.stride(-2) == 1 and _NARROW <= rows <= columns // 4 and inner > columns:
            return product.operator(b.mT, a.mT).mT.contiguous()
        return product.operator(a, b)
    return NotImplemented


def _contiguous(tensor: Tensor) -> Tensor:
    """With memory behind it. Only a copy gets the strided view: torch 2.9 would drop a slice's offset."""
    if tensor.is_contiguous():
        return tensor
    copy = tensor.contiguous()
    return copy.as_strided(copy.shape, copy.stride())


def _addmm(bias: Tensor, a: Tensor, b: Tensor, **scales: float) -> Any:
    """Added on its own, the bias shares the activation's loop. A library would copy it to every row."""
    return NotImplemented if scales else bias + a @ b


def _store_costly_values(module: Any) -> None:
    """Inductor inlines a value into the loops that read it. Two kinds are much cheaper to keep in memory.

    One that is broadcast would be worked out again for every element: a whole layer, or Adam's step size.
    One that is copied to be reshaped would be read one number at a time, with a division for each index.
    """
    graph = module.graph
    for node in list(graph.nodes):
        value = node.meta.get("val")
        if not (_computes(node) and isinstance(value, Tensor)):
            continue
        if _is_broadcast(node, value.numel()) or _is_reshaped_copy(node):
            users = list(node.users)
            with graph.inserting_after(node):  # a strided view needs real memory behind it
                stored = graph.call_function(aten.as_strided.default, (node, value.shape, value.stride()))
            for user in users:
                user.replace_input_with(node, stored)
    module.recompile()


def _computes(node: Any) -> bool:
    """Whether Inductor may inline it."""
    inlined = torch.Tag.pointwise in getattr(node.target, "tags", ()) or str(node.target) in _ALSO_INLINED
    return inlined and not torch_private.writes_to_argument(node.target)


def _is_broadcast(node: Any, size: int) -> bool:
    for user in node.users:
        if not isinstance(value := user.meta.get("val"), Tensor):
            continue
        if _is_broadcast(user, size) if _is_view(user) else _computes(user) and value.numel() > size:
            return True
    return False


def _is_reshaped_copy(node: Any) -> bool:
    viewed = any(str(user.target) == "aten._unsafe_view.default" for user in node.users)  # as `reshape` does
    return viewed and node.target is aten.clone.default


def _is_view(node: Any) -> bool:
    return getattr(node.target, "is_view", False)
