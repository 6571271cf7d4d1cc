"""`IdMap`, and the library's encoder of IDs."""

import pickle

import graphfeed as gf
import numpy as np
import pytest
from graphfeed._ids import pack_ids
from hypothesis import given
from hypothesis import strategies as st

INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 50) | st.integers(0, 2**31)
STRINGS = st.text("07a\0é", max_size=3) | st.text("ab", max_size=3).map(("x" * 20).__add__)


def call_entry(name, *args):
    return gf._native.call_function(gf._native.lookup_function(f"dataset._CAPI_{name}"), *args)


def encode_batches(batches, parse_integers):
    """Append the batches to two columns in turn. Return the sorted IDs, and each column's IDs."""
    encoder = call_entry("CreateIdEncoder")
    for index, batch in enumerate([[], [], *batches]):
        ids = pack_ids(np.array(batch, object), "ids")
        call_entry("AppendIds", encoder, index % 2, ids, {"parse_integers": parse_integers})
    result = call_entry("FinishIds", encoder)
    id_map = gf.IdMap._from_handle(result["id_map"])
    return id_map.ids.tolist(), [id_map.decode_ids(nodes).tolist() for nodes in result["columns"]]


def assert_encoding_matches_reference(batches, parse_integers=False):
    def is_integer(item):
        is_printed = parse_integers and str(item).lstrip("-").isdecimal() and str(int(item)) == item
        return type(item) is int or is_printed

    convert = int if all(is_integer(item) for batch in batches for item in batch) else str
    columns = [[convert(item) for batch in batches[start::2] for item in batch] for start in (0, 1)]
    assert encode_batches(batches, parse_integers) == (sorted({*columns[0], *columns[1]}), columns)


@given(
    st.lists(st.lists(INTEGERS) | st.lists(INTEGERS.map(str)) | st.lists(STRINGS)), st.booleans()
)
def test_encoder_numbers_ids_in_ascending_order(batches, parse_integers):
    assert_encoding_matches_reference(batches, parse_integers)


@pytest.mark.parametrize("last_id", [5, 2**31 - 1, 2**44, -1, "007"])
@pytest.mark.parametrize("template", [None, "{}", "https://example.org/{}/a/long/suffix"])
def test_encoder_handles_large_batches_and_a_late_change_of_type(template, last_id):
    batches = np.random.default_rng(0).integers(0, 20_000, (3, 9000)).tolist()
    if template:
        batches = [list(map(template.format, batch)) for batch in batches]
    assert_encoding_matches_reference([*batches, [last_id]], parse_integers=True)


def test_encoder_distinguishes_strings_of_each_length():
    ids = [prefix * length + end for prefix in "a\0" for length in range(40) for end in ("", "b")]
    assert_encoding_matches_reference([ids, ids[::-1]], parse_integers=False)


@given(st.lists(INTEGERS, unique=True) | st.lists(STRINGS, unique=True))
def test_id_map_converts_in_both_directions_after_pickling(ids):
    id_map = pickle.loads(pickle.dumps(gf.IdMap(ids)))
    assert id_map.encode_ids(ids).tolist() == list(range(len(ids)))
    assert id_map.decode_ids(np.arange(len(ids))).tolist() == id_map.ids.tolist() == ids


@pytest.mark.parametrize("id_count", [0, 1, 2, 33, 9001])
@pytest.mark.parametrize("template", [None, "{}", "é/{}", "{}\0x", "{:0100}"])
def test_id_map_converts_many_known_and_unknown_ids(id_count, template):
    values = (np.random.default_rng(0).permutation(2 * id_count + 1) - id_count).tolist()
    all_ids = values if template is None else [template.format(value) for value in values]
    id_map = gf.IdMap(all_ids[:id_count])
    expected = [*range(id_count), *[-1] * (id_count + 1)]
    assert id_map.encode_ids(all_ids, default=-1).tolist() == expected
    # Few strings are found by binary search, and many through a hash table.
    assert id_map.encode_ids(all_ids[::20], default=-1).tolist() == expected[::20]
    assert id_map.decode_ids(np.arange(id_count)[::-1]).tolist() == all_ids[:id_count][::-1]


def test_encode_ids_converts_and_validates_items_after_thousands_of_strings():
    id_map, queries = gf.IdMap(["a", "7", "é"]), ["a", "é"] * 3000
    assert id_map.encode_ids([*queries, 7, np.str_("a")]).tolist() == [0, 2] * 3000 + [1, 0]
    with pytest.raises(gf.BadTypeError, match="None"):
        id_map.encode_ids([*queries, None])


def test_decode_ids_keeps_empty_strings():
    for ids in ([""], ["a", ""]):
        nodes = np.arange(100) % len(ids)
        assert gf.IdMap(ids).decode_ids(nodes).tolist() == [ids[node] for node in nodes]


def test_id_map_equates_an_integer_only_with_its_decimal_text():
    assert gf.IdMap([7, 0]).encode_ids(["7", "007", 0, 7.0], default=-1).tolist() == [0, -1, 1, 0]
    assert gf.IdMap(["007", "7"]).encode_ids(np.array([[7]])).tolist() == [[1]]
    assert gf.IdMap(np.array([2**64 - 1, 3], np.uint64)).encode_ids([3, 2**64 - 1]).tolist() == [
        1,
        0,
    ]
    assert "NA" in gf.IdMap(["NA"])
    assert gf.IdMap(["a", "b"]).encode_ids("b") == 1


def test_decode_ids_takes_nodes_on_any_device(device):
    assert gf.IdMap(["a", "b"]).decode_ids(device.to_device([1, 1, 0])).tolist() == ["b", "b", "a"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: gf.IdMap(["a", "b", "a"]), gf.BadValueError, '"a" twice'),
        (lambda id_map: id_map.encode_ids([10, 11]), gf.OutOfRangeError, "ids has 11"),
        (lambda id_map: id_map.encode_ids([1.5]), gf.BadTypeError, "1.5"),
        (lambda id_map: id_map.encode_ids([None]), gf.BadTypeError, "None"),
        (lambda id_map: id_map.encode_ids(np.float32([2**24])), gf.BadTypeError, "1.6777216e"),
        (lambda id_map: id_map.decode_ids([-1]), gf.OutOfRangeError, "nodes has -1"),
        (lambda id_map: id_map.decode_ids([2]), gf.OutOfRangeError, "nodes has 2"),
        (lambda id_map: id_map.decode_ids(["a"]), gf.BadTypeError, "encode_ids"),
        (lambda id_map: id_map.decode_ids(np.array([True])), gf.BadTypeError, "bool"),
    ],
)
def test_id_map_rejects_invalid_input(call, error, message):
    with pytest.raises(error, match=message):
        call(gf.IdMap([10, 20]))
