"""A `FeatureTable` whose cache keeps the rows of a loader's upcoming batches."""

import threading

import graphfeed as gf
import numpy as np
import pytest

NODE_COUNT = 9000


def create_graph():
    return gf.Graph.from_edges(
        *np.random.default_rng(0).integers(0, NODE_COUNT, (2, 60_000)), NODE_COUNT
    )


def create_rows(width=5):
    return np.arange(NODE_COUNT * width, dtype=np.float32).reshape(NODE_COUNT, width)


def create_cache(table, cached_count, look_ahead):
    row_bytes = 12 if isinstance(table, gf.QuantizedTable) else table[0].nbytes
    preferred_rows = np.arange(cached_count) * 2
    return gf.FeatureTable(
        table, cached_count * row_bytes, rows=preferred_rows, look_ahead=look_ahead
    )


def create_loader(features, **options):
    options = {"batch_size": 50, "seed": 1, "device": "cuda"} | options
    return gf.NodeLoader(create_graph(), np.arange(500), [5, 5], features=features, **options)


def assert_exact_rows(batch, x, name="x"):
    np.testing.assert_array_equal(batch.features[name], x[np.asarray(batch.nodes)])


def simulate_miss_count(batches, preferred_rows, depth):
    """Count the misses of the documented policy."""
    resident, miss_count = set(preferred_rows), 0
    for number, rows in enumerate(batches):
        miss_count += len(rows - resident)
        priorities = [*batches[number + 1 : number + 1 + depth], preferred_rows, resident]
        ranked = [row for row_set in priorities for row in sorted(row_set & (resident | rows))]
        resident = set(list(dict.fromkeys(ranked))[: len(preferred_rows)])
    return miss_count


@pytest.mark.parametrize("cached_count", [1, 300, 3000])
@pytest.mark.parametrize("look_ahead", [0, 1, 3, 16])
def test_loader_gives_exact_rows_with_the_policys_miss_count(cuda, cached_count, look_ahead):
    x = create_rows()
    cache, batches = create_cache(x, cached_count, look_ahead), []
    # One worker gathers the batches strictly in order.
    for batch in create_loader({"x": cache}, prefetch=1):
        assert_exact_rows(batch, x)
        batches.append(set(batch.nodes.tolist()))
    preferred_rows = set(range(0, 2 * cached_count, 2))
    assert cache.misses == simulate_miss_count(batches, preferred_rows, look_ahead)
    static_miss_count = sum(len(rows - preferred_rows) for rows in batches)
    assert cache.misses < static_miss_count or look_ahead == 0
    assert cache.hits + cache.misses == sum(map(len, batches))
    assert cache.cached_rows == cached_count


def test_look_ahead_does_not_change_batches_or_resumption(cuda):
    def list_batches(look_ahead):
        loader = gf.LinkLoader(
            create_graph(),
            (np.arange(100), np.arange(100, 200)),
            [4],
            batch_size=10,
            seed=1,
            features={"x": create_cache(create_rows(), 200, look_ahead)},
        )
        loader.set_epoch(2, 7)
        batches = [*loader, *loader]
        assert loader.timings()["batches"] == len(batches) == 13
        return [(batch.negatives.tolist(), batch.features["x"].tolist()) for batch in batches]

    assert list_batches(4) == list_batches(0)


def test_look_ahead_serves_quantized_mapped_and_repeated_tables(cuda, tmp_path):
    x = create_rows()
    quantized = gf.quantize_table(x, "int8")
    np.save(tmp_path / "x.npy", x)
    mapped = create_cache(np.load(tmp_path / "x.npy", mmap_mode="c"), 2000, 2)
    features = {"x": mapped, "again": mapped, "q": create_cache(quantized, 1000, 5), "plain": x}
    for batch in create_loader(features):
        for name in ["x", "again", "plain"]:
            assert_exact_rows(batch, x, name)
        assert_exact_rows(batch, gf.gather(quantized, np.arange(NODE_COUNT)), "q")


def test_look_ahead_with_static_shapes_gives_exact_rows(cuda):
    x = create_rows()
    for batch in create_loader({"x": create_cache(x, 2000, 3)}, static_shapes=True):
        assert_exact_rows(batch, x)


def test_writes_reach_replaced_rows(cuda):
    x, all_rows = create_rows(), np.arange(NODE_COUNT)
    cache = create_cache(x, 2000, 3)
    loader = create_loader({"x": cache})
    for target in [cache, x, cache]:
        for batch in loader:
            assert_exact_rows(batch, x)
            if batch.number == 4:
                gf.scatter(target, all_rows, np.ones_like(x), add=True)
            if batch.number == 6:
                break
        np.testing.assert_array_equal(gf.gather(cache, all_rows), x)
    np.testing.assert_array_equal(x, create_rows() + 3)


def test_concurrent_loaders_and_gathers_share_one_cache(cuda):
    x, errors = create_rows(), []
    cache = create_cache(x, 1500, 2)

    def run_epoch(seed):
        try:
            for batch in create_loader({"x": cache}, seed=seed):
                assert_exact_rows(batch, x)
                np.testing.assert_array_equal(gf.gather(cache, np.arange(900)), x[:900])
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=run_epoch, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not errors


@pytest.mark.parametrize(("width", "looks_ahead"), [(5, False), (11_000, True)])
def test_default_looks_ahead_only_for_large_transfers(cuda, width, looks_ahead):
    cache = create_cache(np.zeros((NODE_COUNT, width), np.float32), 1000, None)
    loader = create_loader({"x": cache}, prefetch=1)
    loader.set_epoch(0, 8)
    nodes = np.concatenate([np.asarray(batch.nodes) for batch in loader])
    static_miss_count = np.count_nonzero((nodes % 2 == 1) | (nodes >= 2000))
    assert (cache.misses < static_miss_count) == looks_ahead


@pytest.mark.parametrize("look_ahead", [-1, 17])
def test_feature_table_rejects_look_ahead_out_of_range(look_ahead):
    with pytest.raises(gf.BadValueError, match=f"look_ahead is {look_ahead}"):
        create_cache(create_rows(), 10, look_ahead)
