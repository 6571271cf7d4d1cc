"""The options that `_sampling_options.py` declares behave as explicit keyword parameters."""

import inspect
import typing

import graphfeed as gf
import pytest

GRAPH = gf.Graph.from_edges([1, 2, 3, 3], [0, 0, 0, 2])
CALLS = {
    "sample": (GRAPH.sample, ([0], [2, 2]), lambda batch: batch.nodes),
    "sample_neighbors": (GRAPH.sample_neighbors, ([0], 2), lambda neighbors: neighbors.indices),
    "NodeLoader": (gf.NodeLoader, (GRAPH, [0], [2, 2]), lambda loader: next(iter(loader)).nodes),
    "LinkLoader": (gf.LinkLoader, (GRAPH, ([1], [0]), [2]), lambda links: next(iter(links)).nodes),
}


@pytest.mark.parametrize("name", CALLS)
def test_signature_lists_each_option_with_its_default(name):
    function, arguments, get_nodes = CALLS[name]
    bound = inspect.signature(function).bind(*arguments, seed=3)
    bound.apply_defaults()
    assert (bound.kwargs["method"], bound.kwargs["temporal"]) == ("neighbor", True)
    expected = get_nodes(function(*arguments, seed=3)).tolist()
    assert get_nodes(function(*arguments, **bound.kwargs)).tolist() == expected


def test_type_hints_list_each_option():
    assert typing.get_type_hints(gf.Graph.sample)["replace"] is bool


@pytest.mark.parametrize("keyword", ["replaces", "lazy_relations"])
@pytest.mark.parametrize("name", CALLS)
def test_unknown_keyword_raises_type_error(name, keyword):
    function, arguments, _ = CALLS[name]
    with pytest.raises(TypeError, match=rf"{name}\(\) got an unexpected keyword .* '{keyword}'"):
        function(*arguments, **{keyword: True})


def test_errors_name_the_relation_of_a_typed_argument():
    relation = ("user", "buys", "item")
    graph = gf.HeteroGraph({relation: ([0, 1], [0, 1])})
    with pytest.raises(gf.BadValueError, match=r'fanouts\["user:buys:item"\]: a fanout is -3'):
        graph.sample({"item": [0]}, {relation: [-3]})
    with pytest.raises(gf.OutOfRangeError, match=r'pairs\["user:buys:item"\]\[0\]\[1\] is 7'):
        gf.LinkLoader(graph, {relation: ([0, 7], [0, 1])}, [1])
