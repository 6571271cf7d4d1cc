"""The keyword options that the sampling methods and the loaders share.

Each is declared once, as `name: Annotated[type, default]`. The library applies the defaults, so a
call passes only the options that it was given.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeAlias, TypedDict, TypeVar, get_args

from .errors import BadTypeError
from .filter import Filter
from .typing import ArrayLike, ByType, Expand, Method, Pairs, SubgraphType

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: Original edge IDs, as an array or a `Filter`.
EdgeIds: TypeAlias = ArrayLike | Filter


class HopOptions(TypedDict, total=False):
    """Select the edges of each hop."""

    exclude_edges: Annotated[EdgeIds | ByType[EdgeIds] | None, None]
    replace: Annotated[bool, False]
    weighted: Annotated[bool, False]
    method: Annotated[Method, "neighbor"]
    seed_times: Annotated[ArrayLike | ByType[ArrayLike] | None, None]
    window: Annotated[int | None, None]
    temporal: Annotated[bool, True]


class BatchOptions(HopOptions, total=False):
    """The options of the loaders, which also determine how hops form a batch."""

    expand: Annotated[Expand, "all"]
    subgraph_type: Annotated[SubgraphType, "directional"]
    disjoint: Annotated[bool, False]


class NeighborOptions(HopOptions, total=False):
    """The options of `sample_neighbors`."""

    exclude_pairs: Annotated[Pairs | ByType[Pairs] | None, None]
    fetch_indices: Annotated[bool, True]


class SampleOptions(BatchOptions, NeighborOptions, total=False):
    """The options of `sample`."""


def get_option_defaults(options_class: type) -> dict[str, Any]:
    return {name: get_args(hint)[1] for name, hint in options_class.__annotations__.items()}


def check_option_names(options: Mapping[str, Any], options_class: type, function_name: str) -> None:
    """Raise the error that Python would raise for an unknown keyword."""
    for name in options:
        if name not in options_class.__annotations__:
            raise BadTypeError(f"{function_name}() got an unexpected keyword argument {name!r}")


def expand_signature(options_class: type) -> Callable[[_Function], _Function]:
    """Return a decorator that makes `help` and `inspect` show each option instead of `**options`.

    It does not wrap the function, so calls take no longer.
    """

    def set_signature(function: _Function) -> _Function:
        signature = inspect.signature(function)
        *parameters, variadic_parameter = signature.parameters.values()
        del function.__annotations__[variadic_parameter.name]
        for name, hint in options_class.__annotations__.items():
            annotation, default = get_args(hint)
            function.__annotations__[name] = annotation
            kind = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        return function

    return set_signature
