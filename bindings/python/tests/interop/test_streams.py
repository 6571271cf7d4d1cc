"""GPU work is ordered on the caller's current stream."""

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges
from support.placement import IS_SANITIZED

#: An argument of `torch.cuda._sleep`, in GPU clock cycles.
DELAY_CYCLES = 200_000_000


def test_gather_reads_a_pinned_index_before_it_returns_cuda(torch_cuda):
    torch = torch_cuda
    table, index = torch.arange(10, device="cuda"), torch.tensor([3]).pin_memory()
    handle = gf.Tensor(index)
    gf.gather(table, handle)
    torch.cuda._sleep(DELAY_CYCLES // 10)
    rows = gf.gather(table, handle)
    index[0] = 7
    assert rows.tolist() == [3]


def test_gather_orders_the_streams_of_two_frameworks_cuda(torch_cuda):
    torch, cupy = torch_cuda, pytest.importorskip("cupy")
    table, index = cupy.arange(10), torch.zeros(1, dtype=torch.long, device="cuda")
    gf.gather(table, index.add_(1))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES // 10)
        assert gf.gather(table, index.add_(1)).tolist() == [2]


def test_gather_waits_only_for_the_current_stream_cuda(torch_cuda):
    torch = torch_cuda
    table, index = gf.pin(torch.arange(1000.0)), torch.zeros(1000, dtype=torch.long, device="cuda")
    expected = torch.arange(1000, device="cuda").flip(0)
    gf.gather(table, index)
    current_stream, unrelated_stream = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(current_stream):
        gf.gather(table, index)
    torch.cuda.synchronize()
    with torch.cuda.stream(unrelated_stream):
        torch.cuda._sleep(5 * DELAY_CYCLES)
    with torch.cuda.stream(current_stream):
        torch.cuda._sleep(DELAY_CYCLES // 10)
        index.copy_(expected)
        rows = gf.gather(table, index)
        assert IS_SANITIZED or not unrelated_stream.query()
        assert rows.tolist() == expected.tolist()


def test_record_stream_delays_memory_reuse_cuda(torch_cuda):
    torch = torch_cuda
    table, slow_stream, copies = torch.arange(100, device="cuda"), torch.cuda.Stream(), []
    with torch.cuda.stream(slow_stream):
        table.clone()
        torch.cuda._sleep(DELAY_CYCLES)
    for row in range(100):
        rows = gf.gather(table, torch.full((500,), row, device="cuda"))
        gf.record_stream(rows, slow_stream)
        with torch.cuda.stream(slow_stream):
            copies.append(rows.clone())
    torch.cuda.synchronize()
    assert [rows.unique().tolist() for rows in copies] == [[row] for row in range(100)]


def test_start_fetch_is_correct_when_other_samples_are_dropped_cuda(torch_cuda):
    torch = torch_cuda
    src, dst = generate_edges(5000, 100_000)
    graph, seeds = gf.Graph.from_edges(src, dst).pin(), torch.arange(2000, device="cuda")
    torch.cuda._sleep(DELAY_CYCLES // 10)
    retained_results = []
    for iteration in range(200):
        sample = graph.sample_neighbors(seeds, 10, fetch_indices=False)
        sample.start_fetch(original_edge_ids=True)
        if iteration % 4 == 0:
            retained_results.append(
                (sample.fetch_indices().clone(), sample.original_edge_ids.clone())
            )
    for sources, edge_ids in retained_results:
        np.testing.assert_array_equal(sources.cpu().numpy(), src[edge_ids.cpu().numpy()])


@pytest.mark.heavy
def test_loader_batches_stay_valid_for_a_slow_consumer_cuda(torch_cuda):
    torch, node_count = torch_cuda, 20_000
    graph = gf.Graph.from_edges(*generate_edges(node_count, 200_000)).pin()
    x = gf.pin(torch.arange(node_count, dtype=torch.float32)[:, None].repeat(1, 64))
    options = {"batch_size": 20, "features": {"x": x}, "device": "cuda"}
    gf.empty_cache()
    with torch.cuda.stream(torch.cuda.Stream()):
        mismatch_count, loaded_bytes = torch.zeros((), device="cuda"), 0
        for batch in gf.NodeLoader(graph, torch.arange(node_count), [5, 5], **options):
            torch.cuda._sleep(1_000_000)
            mismatch_count += (batch.features["x"] != batch.nodes[:, None]).sum()
            loaded_bytes += batch.features["x"].nbytes
        torch.cuda.synchronize()
        gf.gather(x, batch.nodes)  # a GPU call returns the finished batches to the cache
        assert mismatch_count.item() == 0
    # Although the host enqueues work faster than the GPU runs it, few batches coexist in memory.
    assert gf.memory_stats()["gpu_cached"] < 20 << 20 < loaded_bytes / 5
