"""Splits a padded batch into its arrays and a hashable structure, for CUDA graphs and for JAX.

A container class has a method `_flatten`, which returns the attributes to keep. An instance is
rebuilt from those without calling its constructor.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

from ._storage_layout import get_tensor_layout

_container_classes: set[type] = set()
_jax_classes: set[type] = set()


class TableReference:
    """A torch table that belongs to a structure by its address, instead of being an array of it."""

    __slots__ = ("_key", "table")

    def __init__(self, table: Any) -> None:
        self.table = table
        self._key = id(table), get_tensor_layout(table), table.requires_grad

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TableReference) and self._key == other._key


def flatten_tree(value: Any, is_array: Callable[[Any], bool], arrays: list[Any]) -> Any:
    """Append the arrays in `value` to `arrays`, and return the structure around them.

    A structure is None for an array, and otherwise a class followed by what rebuilds its instance.
    """
    value_class = type(value)
    if value_class is list or value_class is tuple:
        return value_class, tuple([flatten_tree(item, is_array, arrays) for item in value])
    if value_class is dict or value_class in _container_classes:
        items = value if value_class is dict else value._flatten()
        children = tuple([flatten_tree(item, is_array, arrays) for item in items.values()])
        return value_class, children, tuple(items)
    if is_array(value):
        arrays.append(value)
        return None
    return value_class, value


def unflatten_tree(structure: Any, arrays: Iterator[Any]) -> Any:
    """Return the value that `flatten_tree` split into `structure` and `arrays`."""
    if structure is None:
        return next(arrays)
    value_class, content, *keys = structure
    if value_class is list or value_class is tuple:
        return value_class(unflatten_tree(child, arrays) for child in content)
    if not keys:
        return content.table if value_class is TableReference else content
    items = dict(zip(keys[0], [unflatten_tree(child, arrays) for child in content], strict=True))
    if value_class is dict:
        return items
    instance = object.__new__(value_class)
    for name, item in items.items():
        setattr(instance, name, item)
    return instance


def _flatten_for_jax(container: Any) -> tuple[list[Any], Any]:
    # JAX also rebuilds trees with placeholders for the arrays, and expects them back unchanged.
    if (flattened := vars(container).get("_jax_placeholders")) is not None:
        return flattened  # type: ignore[no-any-return]
    arrays: list[Any] = []
    return arrays, flatten_tree(container, _has_shape, arrays)


def _has_shape(value: Any) -> bool:
    return hasattr(value, "shape")


def _unflatten_for_jax(structure: Any, arrays: Any) -> Any:
    container = unflatten_tree(structure, iter(arrays))
    if not all(map(_has_shape, arrays)):
        container._jax_placeholders = list(arrays), structure
    return container


def register_container(*classes: type) -> None:
    """Let `flatten_tree` descend into `classes`. If JAX is loaded, make them pytree nodes too."""
    _container_classes.update(classes)
    if (tree_util := sys.modules.get("jax.tree_util")) is not None and not _jax_classes:
        _jax_classes.update(classes)
        for container_class in classes:
            tree_util.register_pytree_node(container_class, _flatten_for_jax, _unflatten_for_jax)
