"""Nested lists, tuples and dicts of tensors, as a flat list and back."""

from collections.abc import Callable, Iterable
from typing import Any

from .complex import Complex
from .tensor import Tensor


def map_leaves(change: Callable[[Any], object], tree: object) -> Any:
    """None is an empty tree, and a complex tensor is its two parts."""
    if isinstance(tree, Complex):
        real = change(tree.real)
        imag = change(tree.imag)
        if isinstance(real, Tensor) and isinstance(imag, Tensor):
            return Complex(real, imag)
        return None
    if isinstance(tree, dict):
        return {key: map_leaves(change, tree[key]) for key in sorted(tree, key=str)}
    if isinstance(tree, list | tuple):
        items = [map_leaves(change, item) for item in tree]
        if isinstance(tree, list):
            return items
        return getattr(type(tree), "_make", tuple)(items)
    if tree is None:
        return None
    return change(tree)


def leaves(tree: object) -> list[Any]:
    found: list[object] = []
    map_leaves(found.append, tree)
    return found


def like(tree: object, values: Iterable[object]) -> Any:
    """`tree`, with `values` for its leaves."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)


def outline(tree: object) -> str:
    """Equal for trees of one structure, where a list and a tuple count as the same."""
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{key!r}: {outline(tree[key])}" for key in sorted(tree, key=str)) + "}"
    if isinstance(tree, list | tuple):
        return "[" + ", ".join(map(outline, tree)) + "]"
    if isinstance(tree, Complex):
        return "complex tensor"
    if tree is None:
        return "None"
    return "tensor"
