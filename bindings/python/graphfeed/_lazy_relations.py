"""Dicts by relation whose values the library builds when they are first read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, KeysView
from typing import Any

from ._frameworks import ArrayContext
from ._native import lookup_function
from .typing import Relation

_SELECT_RELATIONS = lookup_function("sampling._CAPI_SelectRelations")

#: The key of a hop's CSC positions, which `Hop` and `Neighbors` convert only when they are read.
POSITIONS_KEY = "csc_positions"
#: Up to this many relations, building all their arrays costs less than a later call for each.
_MAX_EAGER_RELATION_COUNT = 16


class RelationKeys(dict[str, Relation]):
    """Maps the library's key of each relation of a graph to its tuple.

    Attributes:
        indices: The library's index of each relation.
        is_lazy: Whether samples of the graph request the option `lazy_relations`.
    """

    def __init__(self, names_by_key: dict[str, list[str]]) -> None:
        super().__init__({key: (src, name, dst) for key, (src, name, dst) in names_by_key.items()})
        self.indices = {relation: index for index, relation in enumerate(self.values())}
        self.is_lazy = len(self) > _MAX_EAGER_RELATION_COUNT


def select_relations(handle: Any, indices: list[int], context: ArrayContext) -> list[Any]:
    """Return the values of a `LazyRelations` object for the relations with `indices`."""
    values: list[Any] = context.call_function(
        _SELECT_RELATIONS, handle, indices, deferred_key=POSITIONS_KEY
    )
    return values


class LazyRelationDict(dict[Relation, Any]):
    """A dict with every relation as a key, which stores only the values that have been read.

    Reading one key builds that value. Any operation on all values first builds the missing ones.

    Attributes:
        create_value: Converts the library's value, given the context and the relation's index.
    """

    __slots__ = ("_context", "_handle", "_indices", "create_value")

    def __init__(
        self,
        handle: Any,
        relations: RelationKeys,
        context: ArrayContext,
        create_value: Callable[[Any, ArrayContext, int], Any],
    ) -> None:
        self._handle, self._context, self.create_value = handle, context, create_value
        #: None once all values are stored, from when this is an ordinary dict.
        self._indices: dict[Relation, int] | None = relations.indices

    def _build_values(self, relations: list[Relation], indices: dict[Relation, int]) -> None:
        selected = [indices[relation] for relation in relations]
        values = select_relations(self._handle, selected, self._context)
        for relation, index, value in zip(relations, selected, values, strict=True):
            dict.setdefault(self, relation, self.create_value(value, self._context, index))

    def _build_all(self) -> None:
        if (indices := self._indices) is not None:
            missing = [key for key in indices if not dict.__contains__(self, key)]
            self._build_values(missing, indices)
            for relation in indices:
                dict.__setitem__(self, relation, dict.pop(self, relation))
            self._indices = self._handle = None

    def __missing__(self, relation: Relation) -> Any:
        if self._indices is None:
            raise KeyError(relation)
        self._build_values([relation], self._indices)
        return self[relation]

    def get(self, relation: Relation, default: Any = None) -> Any:
        if relation not in self:
            return default
        return self[relation]

    def __contains__(self, relation: object) -> bool:
        return relation in self.keys()

    def __iter__(self) -> Iterator[Relation]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def keys(self) -> KeysView[Relation]:  # type: ignore[override]
        return dict.keys(self if self._indices is None else self._indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


def _wrap_dict_method(name: str) -> Callable[..., Any]:
    """Return the method `name` of `dict`, preceded by building the values of its arguments."""
    method = getattr(dict, name)

    def call_method(*args: Any, **kwargs: Any) -> Any:
        for argument in args[:2]:
            if isinstance(argument, LazyRelationDict):
                argument._build_all()
        return method(*args, **kwargs)

    return call_method


for _name in (
    *("items", "values", "copy", "pop", "popitem", "setdefault", "update", "clear"),
    *("__eq__", "__ne__", "__or__", "__ror__", "__ior__", "__repr__", "__reversed__"),
    *("__setitem__", "__delitem__"),
):
    setattr(LazyRelationDict, _name, _wrap_dict_method(_name))


def wrap_by_relation(
    value: Any,
    relations: RelationKeys,
    context: ArrayContext,
    convert: Callable[[Any, ArrayContext], Any] = lambda item, _: item,
) -> dict[Relation, Any]:
    """Key the library's map by relation with tuples, and apply `convert` to its values."""
    if type(value) is not dict:
        return LazyRelationDict(value, relations, context, lambda item, *_: convert(item, context))
    return {relations[key]: convert(item, context) for key, item in value.items()}
