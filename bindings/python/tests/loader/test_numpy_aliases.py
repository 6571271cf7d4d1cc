"""The views and memoryviews of a NumPy table are read-only while its rows are copied."""

import collections
import gc
import queue
import threading
import types

import graphfeed as gf
import numpy as np
import pytest
from graphfeed import _table_locks
from support.prefetching import (
    BATCH_COUNT,
    NODE_COUNT,
    create_loader,
    create_table,
    start_epoch,
)

pytestmark = pytest.mark.usefixtures("allow_complete_searches")


def hold_in_closure(view):
    return lambda: view


def hold_in_generator(view):
    while True:
        yield view


def hold_in_module(view):
    module = types.ModuleType("holder")
    module.view = view
    return module


def hold_in_large_object(view):
    holder = collections.OrderedDict.fromkeys(range(10**5))
    holder.view = view
    return holder


#: Each creates an object that holds a view, and reads the view from that object.
HOLDERS = {
    "variable": (lambda view: view, lambda holder: holder),
    "nested containers": (lambda view: {"a": [(view,)]}, lambda holder: holder["a"][0][0]),
    "long deque": (lambda view: collections.deque([view, *range(999)]), lambda holder: holder[0]),
    "end of a long list": (lambda view: [view, *range(10**5), view[:]], lambda holder: holder[-1]),
    "large object": (hold_in_large_object, lambda holder: holder.view),
    "attribute": (lambda view: types.SimpleNamespace(view=view), lambda holder: holder.view),
    "class": (lambda view: type("Holder", (), {"view": view}), lambda holder: holder.view),
    "module": (hold_in_module, lambda holder: holder.view),
    "closure": (hold_in_closure, lambda holder: holder()),
    "generator": (hold_in_generator, next),
    "object array": (lambda view: np.array([view, None], object), lambda holder: holder[0]),
    "flat iterator": (lambda view: view.flat, lambda holder: holder.base),
    "bound method": (lambda view: view.fill, lambda holder: holder.__self__),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_epoch_locks_an_older_view(name):
    create_holder, get_view = HOLDERS[name]
    table = create_table()
    holder = create_holder(table[1000:])
    batches = start_epoch(table)
    with pytest.raises(ValueError, match="read-only"):
        get_view(holder)[235] = 1
    batches.close()
    assert get_view(holder).flags.writeable


VIEW_FACTORIES = {
    "transpose": np.transpose,
    "other dtype": lambda table: table.view(np.uint8),
    "view of a subclass": lambda table: np.asarray(table.view(np.recarray))[1:],
    "strided": lambda table: np.lib.stride_tricks.as_strided(table)[1:],
    "buffer": lambda table: np.frombuffer(table.data, np.float32),
    "Tensor": lambda table: gf.Tensor(table).numpy(),
}


@pytest.mark.parametrize("name", VIEW_FACTORIES)
def test_epoch_locks_each_kind_of_view(name):
    table = create_table()
    view = VIEW_FACTORIES[name](table)
    flags = [view.flags.writeable for _ in create_loader(labels=table)]
    assert flags == [False] * (BATCH_COUNT - 1) + [True]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_epoch_locks_a_view_in_the_module_of_a_library(is_frozen, monkeypatch):
    table = create_table()
    monkeypatch.setattr(np.linalg, "cached_views", {"key": (table[1:],)}, raising=False)
    if is_frozen:
        gc.freeze()
    batches = start_epoch(table)
    gc.unfreeze()
    assert not np.linalg.cached_views["key"][0].flags.writeable
    batches.close()


def test_epoch_locks_a_variable_of_another_thread():
    table, flags, barrier = create_table(), queue.SimpleQueue(), threading.Barrier(2, timeout=30)

    def read_flag():
        view = table[1:]
        barrier.wait()
        barrier.wait()
        flags.put(view.flags.writeable)

    threading.Thread(target=read_flag).start()
    barrier.wait()
    batches = start_epoch(table)
    barrier.wait()
    assert flags.get(timeout=30) is False
    batches.close()


def test_epoch_locks_older_memoryviews():
    table = create_table()
    views = [table.data, table.data.toreadonly(), table.data, np.zeros(2).data]
    views.append(views[0].cast("B")[64:])
    views[2].release()
    del views[2]
    batches = start_epoch(table)
    with pytest.raises(TypeError, match="read-only"):
        views[3][0] = 1
    assert [view.readonly for view in views] == [True, True, False, True]
    batches.close()
    assert [view.readonly for view in views] == [False, True, False, False]


def test_epoch_locks_another_array_over_the_same_buffer():
    buffer = bytearray(8 * NODE_COUNT)
    table, other = np.frombuffer(buffer), np.ndarray(NODE_COUNT, buffer=buffer)
    batches = start_epoch(table)
    assert not other.flags.writeable
    batches.close()


def test_view_from_during_an_epoch_is_writeable_after_the_last_lock():
    table = create_table()
    epochs = [start_epoch(table), start_epoch(table)]
    views = [table[1:], table.T[1:]]
    flags = []
    for batches in epochs:
        next(batches)
        batches.close()
        flags.append([view.flags.writeable for view in views])
    assert flags == [[False, False], [True, True]]


def test_epoch_locks_only_the_views_that_overlap_the_table():
    base = np.zeros((NODE_COUNT + 1, 5))
    views = [base[-1], base[:, 4], base[:, 3]]
    batches = start_epoch(base[:-1, :4])
    assert [view.flags.writeable for view in views] == [True, True, False]
    batches.close()


def test_epoch_locks_a_view_from_between_epochs():
    table, views = create_table(), []
    loader = create_loader(labels=table)
    for epoch in range(3):
        views[:] = [table[epoch:]]
        assert sum(views[0].flags.writeable for _ in loader) == 1


def test_epoch_locks_a_view_that_has_replaced_a_variable(monkeypatch):
    monkeypatch.setattr(_table_locks, "_MAX_SEARCH_AGE_SECONDS", 0)
    table = create_table()
    loader = create_loader(labels=table)
    assert len(list(loader)) == BATCH_COUNT
    table = table[1:]
    assert sum(table.flags.writeable for _ in loader) == 1


def test_epoch_locks_a_view_if_nested_functions_share_the_table():
    table = create_table()
    holder = [[[[[[[[table[:]]]]]]]]]

    def start_nested_epoch(depth):
        return start_nested_epoch(depth - 1) if depth else start_epoch(table)

    batches = start_nested_epoch(3)
    assert not holder[0][0][0][0][0][0][0][0].flags.writeable
    batches.close()


def test_loader_locks_an_older_view_of_a_byte_swapped_table():
    table = np.zeros(NODE_COUNT, ">f4")
    view = table[1:]
    loader = create_loader(labels=table)
    assert not view.flags.writeable
    del loader
    assert view.flags.writeable


def test_feature_table_locks_an_older_view(cuda):
    array = create_table()
    view = array[700:]
    table = gf.FeatureTable(array, array.nbytes)
    view[77] = 3
    assert gf.gather(table, [777]).tolist() == [[3] * 16]
    with pytest.raises(ValueError, match="read-only"):
        view[77] = 1
    gf.scatter(view, [77], [[2] * 16])
    assert gf.gather(table, [777]).tolist() == [[2] * 16]


def test_pin_of_a_locked_table_is_locked_like_any_view(cuda):
    table = create_table()
    batches = start_epoch(table)
    pinned = gf.pin(table)
    assert not pinned.flags.writeable
    gf.scatter(pinned, [0], [[1] * 16])
    batches.close()
    assert (table[0, 0], pinned.flags.writeable) == (1, True)


def test_scatter_rejects_a_view_that_the_caller_made_read_only():
    table = create_table()
    view = table[:]
    view.flags.writeable = False
    batches = start_epoch(table)
    for target in (view, view[1:], np.broadcast_to(table, table.shape)):
        with pytest.raises(gf.BadValueError, match="read-only"):
            gf.scatter(target, [0], [[1] * 16])
    batches.close()
    assert (table.any(), table.flags.writeable, view.flags.writeable) == (False, True, False)
