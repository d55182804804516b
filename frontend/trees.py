"""Arguments and results as users pass them: lists, tuples, dicts and dataclasses, to any depth."""

from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any


def map_leaves(change: Callable[[object], object], tree: object) -> Any:
    if isinstance(tree, list | tuple):
        items = [map_leaves(change, item) for item in tree]
        return getattr(tree, "_make", type(tree))(items)  # a named tuple has `_make`
    if isinstance(tree, dict):
        twin = copy(tree)
        for key, item in tree.items():
            twin[key] = map_leaves(change, item)
        return twin
    if is_dataclass(tree) and not isinstance(tree, type):
        twin = copy(tree)
        for field in fields(tree):
            object.__setattr__(twin, field.name, map_leaves(change, getattr(tree, field.name)))
        return twin
    return change(tree)


def outline(tree: object, leaves: list[object]) -> Hashable:
    """The tree without its leaves, which are added to `leaves` in the order of `map_leaves`."""
    if isinstance(tree, list | tuple):
        return type(tree), *(outline(item, leaves) for item in tree)
    if isinstance(tree, dict):
        return type(tree), *((key, outline(item, leaves)) for key, item in tree.items())
    if is_dataclass(tree) and not isinstance(tree, type):
        return type(tree), *(outline(getattr(tree, field.name), leaves) for field in fields(tree))
    leaves.append(tree)
    return None


def leaves_of(tree: object) -> list[object]:
    outline(tree, leaves := [])
    return leaves
