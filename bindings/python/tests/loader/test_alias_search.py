"""The search for a table's aliases is rare, short and free of side effects."""

import weakref

import graphfeed as gf
import numpy as np
import pytest
from graphfeed import _alias_search, _table_locks
from support.prefetching import (
    BATCH_COUNT,
    EXPECTED_VALUES,
    GRAPH,
    create_loader,
    create_table,
    iterate_after_prefetch,
    read_after_writes,
    start_epoch,
)
from support.processes import run_python

pytestmark = pytest.mark.usefixtures("allow_complete_searches")


def test_search_runs_no_user_code_and_keeps_no_variable_alive():
    class Proxy(list):
        def __len__(self):
            raise AssertionError

        __getattribute__ = __hash__ = __iter__ = __len__

    table, proxy, unrelated = create_table(), Proxy(), np.zeros(1)
    unreachable_holder = np.empty(1, object)
    unreachable_holder[0], reference = table, weakref.ref(unrelated)
    batches = start_epoch(table)
    del unrelated, proxy
    assert reference() is None
    batches.close()


@pytest.fixture
def search_log(monkeypatch):
    """A list with one entry for each search."""
    entries, run_search = [], _alias_search._AliasSearch.run_searches

    def log_search(*args):
        entries.append(run_search(*args))
        return entries[-1]

    monkeypatch.setattr(_alias_search._AliasSearch, "run_searches", log_search)
    return entries


def test_search_runs_once_for_short_epochs(search_log, monkeypatch):
    monkeypatch.setattr(_table_locks, "_MAX_SEARCH_AGE_SECONDS", 1000)
    loader = gf.NodeLoader(GRAPH, [0], [1], features={"x": create_table()})
    assert [len(list(loader)) for _ in range(3)] == [1, 1, 1]
    assert len(search_log) == 1


def test_search_of_an_ordinary_program_is_short():
    run_python("""
        import graphfeed as gf, numpy as np
        from graphfeed._alias_search import _AliasSearch

        complete_searches = []
        _AliasSearch._run_complete_search = lambda search: complete_searches.append(1)
        x, y, graph = np.zeros((3, 2)), np.zeros(4)[1:], gf.Graph.from_edges([0], [2])
        get_labels = (lambda labels: lambda: labels)(y)
        loaders = [gf.NodeLoader(graph, [0, 1], [1], features={"x": x}, labels=y) for _ in "ab"]
        assert len(list(zip(*loaders))) == 1
        assert len(gf.gather(gf.FeatureTable(x, x.nbytes), [0])) == 1
        del loaders
        assert complete_searches == []
    """)


def test_complete_search_is_reused_for_a_reference_on_the_interpreter_stack(monkeypatch):
    entries, search_class = [], _alias_search._AliasSearch
    run_search = search_class._run_complete_search
    monkeypatch.setattr(
        search_class, "_run_complete_search", lambda search: entries.append(run_search(search))
    )
    search_counts = []
    for table in (create_table(),):
        for _ in range(3):
            start_epoch(table).close()
            search_counts.append(len(entries))
    assert 0 < search_counts[0] == search_counts[-1]


@pytest.mark.parametrize("view_count", [1, 2000])
def test_loader_reflects_a_write_through_a_view_that_is_slow_to_lock(view_count, monkeypatch):
    monkeypatch.setattr(_alias_search._AliasSearch, "next_amortized_time", float("inf"))
    table = create_table()
    views = [table[:] for _ in range(view_count)]
    if view_count == 1:
        monkeypatch.setattr(np.linalg, "cached_view", views.pop(), raising=False)

    def write_row(row, value):
        (views[0] if views else np.linalg.cached_view)[row] = value

    assert read_after_writes(table, write_row) == EXPECTED_VALUES


def test_loader_prefetches_from_a_feature_table_that_has_many_views(cuda):
    array = create_table()
    views, table = list(array), gf.FeatureTable(array, array.nbytes)
    loader = create_loader("cuda", features={"x": table})
    assert len(list(iterate_after_prefetch(loader))) == BATCH_COUNT
    assert (table.hits, views[0].flags.writeable) == (BATCH_COUNT, False)


def test_loaders_of_new_tables_rarely_search_the_whole_heap():
    run_python("""
        import graphfeed as gf, numpy as np
        from graphfeed._alias_search import _AliasSearch

        run_search, searches = _AliasSearch._run_complete_search, []
        _AliasSearch._run_complete_search = lambda search: searches.append(run_search(search))
        graph = gf.Graph.from_edges([0], [2])
        # The tuple that `zip` reuses holds a reference that only a complete search finds.
        for labels, _ in zip([np.zeros(3) for _ in range(50)], range(50)):
            assert len(list(gf.NodeLoader(graph, [0], [1], labels=labels))) == 1
        assert 1 <= len(searches) < 10
    """)


def test_search_leaves_a_tensor_that_only_autograd_holds_intact(capfd):
    torch = pytest.importorskip("torch")
    table, weight = create_table(), torch.ones(16, requires_grad=True)
    loader = create_loader(labels=table)
    for _ in range(2):
        loss = (torch.from_numpy(table)[:9] @ weight).sum()
        assert len(list(loader)) == BATCH_COUNT
        loss.backward()
    assert capfd.readouterr().err == ""


def test_loop_that_keeps_a_view_from_each_batch_runs_few_searches(search_log):
    table, seeds = create_table(), np.arange(2000)
    loader = gf.NodeLoader(GRAPH, seeds, [0], batch_size=1, labels=table)
    views = []
    for batch in loader:
        views += [table[batch.number]]
    assert len(search_log) <= 2
    assert all(view.flags.writeable for view in views)
