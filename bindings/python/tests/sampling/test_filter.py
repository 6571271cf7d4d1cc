"""`Filter`, the set of IDs that `exclude_edges` accepts."""

import pickle

import graphfeed as gf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strategies import ANY_ID


def test_filter_has_no_sentinel_id(device):
    queries = device.to_device([1, 2**32 + 1, -1])
    assert gf.Filter(device.to_device([1], "i4")).find_included_indices(queries).tolist() == [0]
    assert gf.Filter(device.to_device([-1, 0, 2**63 - 1])).find_included_indices(
        queries
    ).tolist() == [2]


@pytest.mark.parametrize("member_count", [0, 2048, 100_000])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_filter_matches_numpy_on_large_inputs(device, member_count, dtype):
    rng = np.random.default_rng(member_count)
    members, queries = (
        rng.integers(-9, 400_000, count).astype(dtype) for count in (member_count, 200_001)
    )
    id_filter, is_member = gf.Filter(device.to_device(members)), np.isin(queries, members)
    included = np.asarray(id_filter.find_included_indices(device.to_device(queries)))
    assert included.dtype == dtype
    np.testing.assert_array_equal(included, np.flatnonzero(is_member))
    np.testing.assert_array_equal(
        id_filter.find_excluded_indices(device.to_device(queries)), np.flatnonzero(~is_member)
    )


def test_filter_round_trips_through_pickle(device):
    copy = pickle.loads(pickle.dumps(gf.Filter(device.to_device([0, -7, 5, 5]))))
    assert copy.find_included_indices(device.to_device([5, 1, 0, -7])).tolist() == [0, 2, 3]


def test_filter_rejects_invalid_input(device):
    with pytest.raises(TypeError, match="ids has dtype float32"):
        gf.Filter(device.to_device([1], "f4"))
    with pytest.raises(ValueError, match=r"test has shape \(1, 1\)"):
        gf.Filter([1]).find_included_indices(device.to_device([[1]]))


@given(st.lists(ANY_ID), st.lists(ANY_ID, max_size=200), st.booleans())
def test_filter_matches_list_membership(device, members, queries, is_built_on_host):
    id_filter = gf.Filter(
        np.array(members, np.int64) if is_built_on_host else device.to_device(members)
    )
    assert id_filter.find_included_indices(device.to_device(queries)).tolist() == [
        i for i, query in enumerate(queries) if query in members
    ]
    assert id_filter.find_excluded_indices(device.to_device(queries)).tolist() == [
        i for i, query in enumerate(queries) if query not in members
    ]
