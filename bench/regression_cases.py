"""The cases of `bench.regression`. A worker process runs them on one build of graphfeed."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import data, loader_trials, sampler_trials
from .data import Array
from .idle import wait_until_idle
from .workloads import generate_seed_batches

FANOUTS = [10, 10, 10]
GRAPH_NAMES = ("arxiv", "products")
INPUT_DIRECTORY = data.REPOSITORY_ROOT / "build" / "graphs"
BUYS, BOUGHT_BY = ("user", "buys", "item"), ("item", "bought-by", "user")
#: A product of two bfloat16 matrices of this order takes about this long on an H100.
MATRIX_ORDER, MATRIX_PRODUCT_MS = 4096, 0.2


def save_inputs() -> None:
    """Generate the graphs and features that are not yet in `INPUT_DIRECTORY`."""
    for graph_name in GRAPH_NAMES:
        data.load_graph(graph_name)
        if not (path := INPUT_DIRECTORY / f"{graph_name}.features.npy").exists():
            temporary_path = path.with_suffix(f".{os.getpid()}.npy")
            np.save(temporary_path, loader_trials.generate_features(graph_name))
            temporary_path.rename(path)
    data.load_graph.cache_clear()
    loader_trials.generate_features.cache_clear()


def map_input(graph_name: str, field: str) -> Array:
    """Map an input file. All workers then read the same physical pages, which lowers variance."""
    return np.asarray(np.load(INPUT_DIRECTORY / f"{graph_name}.{field}.npy", mmap_mode="r"))


def count_nodes(graph_name: str) -> int:
    return len(map_input(graph_name, "indptr")) - 1


def import_graphfeed() -> Any:
    """Import on first use: only a worker process has a build on its path."""
    return importlib.import_module("graphfeed")


def import_torch() -> Any:
    return importlib.import_module("torch")


@dataclass(frozen=True)
class Target:
    """The device that runs a case, and the framework of its arrays."""

    device: str
    framework: str

    def convert(self, array: Array) -> Any:
        if self.framework == "numpy":
            return array
        return import_torch().from_numpy(array).to(self.device)

    def synchronize(self) -> None:
        if self.device == "cuda":
            import_torch().cuda.synchronize()

    def create_consumer(self, duration_ms: float) -> Callable[[], None]:
        """Return a simulated training step: a sleep on the CPU, matrix products on a GPU."""
        if not duration_ms:
            return lambda: None
        if self.device == "cpu":
            return lambda: time.sleep(duration_ms / 1e3)
        torch = import_torch()
        matrix = torch.ones(MATRIX_ORDER, MATRIX_ORDER, dtype=torch.bfloat16, device="cuda")
        product = torch.empty_like(matrix)

        def multiply_matrices() -> None:
            for _ in range(round(duration_ms / MATRIX_PRODUCT_MS)):
                torch.mm(matrix, matrix, out=product)

        return multiply_matrices


@dataclass(frozen=True)
class Benchmark:
    #: Runs on the input with this index.
    run: Callable[[int], Any]
    #: The batches of one run. Times are reported per batch.
    batch_count: int = 1


@functools.cache
def get_graph(graph_name: str, memory: str) -> Any:
    """`memory` is "cpu", "cuda" or "pinned"."""
    arrays = (map_input(graph_name, field) for field in ("indptr", "indices"))
    graph = import_graphfeed().Graph(*arrays, copy=memory == "pinned")
    return graph.pin() if memory == "pinned" else graph.to(memory)


@functools.cache
def get_typed_graph(device: str) -> Any:
    src, dst = data.to_edge_list(data.load_graph("arxiv"))
    graph = import_graphfeed().HeteroGraph(
        {BUYS: (src, dst), BOUGHT_BY: (dst, src)},
        dict.fromkeys(("user", "item"), count_nodes("arxiv")),
        reverse={BUYS: BOUGHT_BY},
    )
    return graph.to(device)


@functools.cache
def get_features(target: Target, graph_name: str, memory: str) -> Any:
    """`memory` is `target.device`, "pinned", or "FeatureTable", which caches 25% of the rows."""
    gf, features = import_graphfeed(), map_input(graph_name, "features")
    if memory == "FeatureTable":
        table = get_features(target, graph_name, "pinned")
        return gf.FeatureTable(table, features.nbytes // 4, graph=get_graph(graph_name, "cpu"))
    if memory == "pinned":
        # A mapped file cannot be pinned, so this copies it.
        return gf.pin(Target("cpu", target.framework).convert(features.copy()))
    return target.convert(features)


def generate_graph_seeds(graph_name: str, batch_size: int) -> list[Array]:
    return generate_seed_batches(count_nodes(graph_name), batch_size, data.INPUT_COUNT)


def create_call_benchmark(inputs: list[Any], call: Callable[[Any, int], Any]) -> Benchmark:
    """`call` takes an element of `inputs` and a random seed."""
    return Benchmark(lambda index: call(inputs[index % len(inputs)], index))


def prepare_sample(target: Target, graph_name: str, batch_size: int, memory: str) -> Benchmark:
    graph = get_graph(graph_name, memory)
    return create_call_benchmark(
        list(map(target.convert, generate_graph_seeds(graph_name, batch_size))),
        lambda seeds, seed: graph.sample(seeds, FANOUTS, seed=seed),
    )


def prepare_exclusion_sample(target: Target, graph_name: str) -> Benchmark:
    graph = get_graph(graph_name, target.device)
    csc = data.Csc(map_input(graph_name, "indptr"), map_input(graph_name, "indices"))
    inputs = [
        (target.convert(pairs.T.copy()), tuple(map(target.convert, pairs)))
        for pairs in data.generate_pairs(csc, 512)
    ]
    return create_call_benchmark(
        inputs,
        lambda links, seed: graph.sample(links[0], FANOUTS, seed=seed, exclude_pairs=links[1]),
    )


def prepare_weighted_sample(target: Target, method: str, weighted: bool) -> Benchmark:
    csc = data.load_graph("arxiv")
    weights = np.random.default_rng(0).random(len(csc.indices), np.float32)
    graph = import_graphfeed().Graph(*csc, weights=weights).to(target.device)
    return create_call_benchmark(
        list(map(target.convert, generate_graph_seeds("arxiv", 1024))),
        lambda seeds, seed: graph.sample(
            seeds, FANOUTS, seed=seed, method=method, weighted=weighted
        ),
    )


def prepare_negatives(target: Target) -> Benchmark:
    graph = get_graph("arxiv", target.device)
    return create_call_benchmark(
        list(map(target.convert, generate_graph_seeds("arxiv", 1024))),
        lambda sources, seed: graph.sample_negatives(sources, count=32, seed=seed),
    )


def prepare_filter(target: Target) -> Benchmark:
    ids = target.convert(np.random.default_rng(0).integers(0, 10**7, 10**6))
    return Benchmark(lambda _: import_graphfeed().Filter(ids[:100_000]).find_excluded_indices(ids))


def prepare_spmm(target: Target, batch_size: int) -> Benchmark:
    seeds = target.convert(generate_graph_seeds("arxiv", batch_size)[0])
    batch = get_graph("arxiv", target.device).sample(seeds, FANOUTS, seed=0)
    x = import_graphfeed().gather(get_features(target, "arxiv", target.device), batch.nodes)
    return Benchmark(lambda _: batch.hops[-1].spmm(x, reduce="mean"))


def prepare_graph_spmm(target: Target, dtype: str, reduce: str, weighted: bool) -> Benchmark:
    graph, torch = get_graph("arxiv", target.device), import_torch()
    x = get_features(target, "arxiv", target.device).to(getattr(torch, dtype))
    weights = x.new_ones(graph.num_edges) if weighted else None
    return Benchmark(lambda _: graph.spmm(x, weights, reduce))


def prepare_temporal_sample(target: Target) -> Benchmark:
    graph = import_graphfeed().Graph(
        *data.load_graph("arxiv"), times=sampler_trials.generate_edge_times("arxiv")
    )
    graph = graph.to(target.device)
    seed_times = target.convert(sampler_trials.generate_seed_times(1024))
    return create_call_benchmark(
        list(map(target.convert, generate_graph_seeds("arxiv", 1024))),
        lambda seeds, seed: graph.sample(
            seeds, FANOUTS, seed=seed, seed_times=seed_times, expand="new"
        ),
    )


def prepare_typed_sample(target: Target) -> Benchmark:
    graph = get_typed_graph(target.device)
    return create_call_benchmark(
        [
            {"user": target.convert(seeds[:512]), "item": target.convert(seeds[512:])}
            for seeds in generate_graph_seeds("arxiv", 1024)
        ],
        lambda seeds, seed: graph.sample(seeds, FANOUTS, seed=seed),
    )


def prepare_gather(target: Target, row_count: int, memory: str) -> Benchmark:
    gather, table = import_graphfeed().gather, get_features(target, "products", memory)
    return create_call_benchmark(
        list(map(target.convert, generate_seed_batches(count_nodes("products"), row_count, 8))),
        lambda index, _: gather(table, index),
    )


def create_epoch_benchmark(target: Target, loader: Any, consumer_ms: float = 0) -> Benchmark:
    consume_batch = target.create_consumer(consumer_ms)

    def run_epoch(epoch: int) -> None:
        loader.set_epoch(epoch)
        for _ in loader:
            consume_batch()

    return Benchmark(run_epoch, len(loader))


def prepare_node_loader(
    target: Target,
    graph_name: str,
    batch_size: int,
    batch_count: int,
    memory: str,
    consumer_ms: float,
) -> Benchmark:
    node_count = count_nodes(graph_name)
    loader = import_graphfeed().NodeLoader(
        get_graph(graph_name, target.device),
        target.convert(generate_seed_batches(node_count, batch_size * batch_count, 1)[0]),
        FANOUTS,
        batch_size=batch_size,
        features={"x": get_features(target, graph_name, memory)},
        labels=target.convert(np.arange(node_count) % loader_trials.CLASS_COUNT),
    )
    return create_epoch_benchmark(target, loader, consumer_ms)


def prepare_link_loader(target: Target, batch_count: int, is_typed: bool) -> Benchmark:
    src, dst = data.to_edge_list(data.load_graph("arxiv"))
    (edge_ids,) = generate_seed_batches(len(src), 1024 * batch_count, 1)
    pairs = target.convert(src[edge_ids]), target.convert(dst[edge_ids])
    loader = import_graphfeed().LinkLoader(
        get_typed_graph(target.device) if is_typed else get_graph("arxiv", target.device),
        {BUYS: pairs} if is_typed else pairs,
        FANOUTS,
        batch_size=1024,
    )
    return create_epoch_benchmark(target, loader)


def prepare_pyg_loader(target: Target, batch_size: int, batch_count: int) -> Benchmark:
    node_count = count_nodes("arxiv")
    pyg_data = importlib.import_module("torch_geometric.data").Data(
        x=get_features(target, "arxiv", target.device),
        y=target.convert(np.arange(node_count) % loader_trials.CLASS_COUNT),
        edge_index=target.convert(
            np.stack(data.to_edge_list(data.load_graph("arxiv")), dtype=np.int64)
        ),
    )
    (seeds,) = generate_seed_batches(node_count, batch_size * batch_count, 1)
    loader = importlib.import_module("graphfeed.pyg").NeighborLoader(
        pyg_data,
        FANOUTS,
        import_torch().from_numpy(seeds).long(),
        batch_size=batch_size,
        shuffle=True,
        seed=0,
    )
    return create_epoch_benchmark(target, loader)


#: By the features' memory and the batch size: the batches of an epoch, and the consumer's
#: milliseconds per batch. The latter is near the loader's own time, where overlap matters most.
NODE_LOADER_SETTINGS = {
    "cpu": {32: (48, 0.5), 1024: (8, 4.0)},
    "cuda": {32: (128, 0.2), 1024: (64, 0.4)},
    "pinned": {32: (64, 0.2), 1024: (10, 4.0)},
    "FeatureTable": {32: (64, 0.2), 1024: (12, 2.0)},
}


def list_cases(device: str) -> dict[str, Callable[[], Benchmark]]:
    """Return, by name, the function that prepares each case that this interpreter can run."""
    cases: dict[str, Callable[[], Benchmark]] = {}
    is_gpu = device == "cuda"
    target, torch_target = Target(device, "torch" if is_gpu else "numpy"), Target(device, "torch")
    # With products, an epoch on the CPU is too long for short rounds.
    loader_graph = "products" if is_gpu else "arxiv"

    def add_case(name: str, prepare: Callable[..., Benchmark], *arguments: Any) -> None:
        suffix = ", torch" if arguments[0] != target else ""
        cases[name + suffix] = functools.partial(prepare, *arguments)

    for graph_name in GRAPH_NAMES:
        for size in (32, 1024):
            add_case(
                f"sample {graph_name} {size}", prepare_sample, target, graph_name, size, device
            )
    add_case("sample products 1024, exclude_pairs", prepare_exclusion_sample, target, "products")
    add_case("sample arxiv 1024, temporal", prepare_temporal_sample, target)
    add_case("sample arxiv 1024, weighted", prepare_weighted_sample, target, "neighbor", True)
    add_case("sample arxiv 1024, LABOR", prepare_weighted_sample, target, "labor", False)
    add_case("negatives arxiv 1024", prepare_negatives, target)
    add_case("filter 1,000,000 IDs", prepare_filter, target)
    for size in (32, 1024):
        add_case(f"spmm arxiv {size}", prepare_spmm, target, size)
    add_case("sample arxiv 1024, typed", prepare_typed_sample, target)
    if is_gpu:
        name = "sample products 1024, pinned graph"
        add_case(name, prepare_sample, target, "products", 1024, "pinned")
        add_case("spmm arxiv, bfloat16", prepare_graph_spmm, target, "bfloat16", "sum", False)
        add_case("spmm arxiv, weighted", prepare_graph_spmm, target, "float32", "sum", True)
        add_case("spmm arxiv, max", prepare_graph_spmm, target, "float32", "max", False)
    for memory in ("cuda", "pinned") if is_gpu else ("cpu",):
        for size in (32, 350_000):
            add_case(f"gather {size} rows, {memory} table", prepare_gather, target, size, memory)
    for memory in ("cuda", "pinned", "FeatureTable") if is_gpu else ("cpu",):
        for size, (batch_count, consumer_ms) in NODE_LOADER_SETTINGS[memory].items():
            name = f"NodeLoader {loader_graph} {size}, {memory} features"
            arguments = target, loader_graph, size, batch_count, memory
            add_case(name, prepare_node_loader, *arguments, 0)
            add_case(f"{name}, consumer", prepare_node_loader, *arguments, consumer_ms)
    batch_count = 48 if is_gpu else 6
    add_case("LinkLoader arxiv 1024", prepare_link_loader, target, batch_count, False)
    add_case("LinkLoader arxiv 1024, typed", prepare_link_loader, target, batch_count, True)
    if not is_gpu and importlib.util.find_spec("torch"):
        # The framework changes only the cost of conversion, which small batches show best.
        add_case("sample arxiv 32", prepare_sample, torch_target, "arxiv", 32, "cpu")
        add_case("gather 32 rows, cpu table", prepare_gather, torch_target, 32, "cpu")
        name = "NodeLoader arxiv 32, cpu features"
        add_case(name, prepare_node_loader, torch_target, "arxiv", 32, 48, "cpu", 0)
    if importlib.util.find_spec("torch_geometric"):
        for size, batch_count in ((32, 48), (1024, 48 if is_gpu else 8)):
            name = f"pyg.NeighborLoader arxiv {size}"
            add_case(name, prepare_pyg_loader, torch_target, size, batch_count)
    return cases


def time_runs(benchmark: Benchmark, target: Target, first_index: int, run_count: int) -> float:
    """Return the median seconds per batch, until each result is complete and freed."""
    allowed_cpus = os.sched_getaffinity(0)
    if benchmark.batch_count == 1 and target.device == "cuda":
        # The cores of a virtual machine differ in speed, so every worker uses the same one.
        os.sched_setaffinity(0, {max(allowed_cpus)})
    if benchmark.batch_count == 1:
        # Another process ran last. An epoch is long enough to need no warm-up.
        benchmark.run(first_index + run_count)
        target.synchronize()
    durations = []
    for index in range(first_index, first_index + run_count):
        start_time = time.perf_counter()
        result = benchmark.run(index)
        target.synchronize()
        del result
        durations.append(time.perf_counter() - start_time)
    os.sched_setaffinity(0, allowed_cpus)
    return statistics.median(durations) / benchmark.batch_count


def serve_requests(package_directory: str, device: str) -> None:
    """Answer each JSON line of stdin with one of stdout."""
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Output from libraries must not mix with the responses.
    module_path = Path(import_graphfeed().__file__)
    if module_path.parents[1] != Path(package_directory):
        sys.exit(f"imported {module_path}, which is not in {package_directory}")
    cases, target = list_cases(device), Target(device, "torch")
    benchmarks: dict[str, Benchmark] = {}
    for line in sys.stdin:
        command, name, *arguments = json.loads(line)
        try:
            if command == "prepare":
                benchmarks.clear()
                benchmarks[name] = cases[name]()
                time_runs(benchmarks[name], target, 0, 2)
                response: dict[str, Any] = {"result": benchmarks[name].batch_count}
            else:
                response = {"result": time_runs(benchmarks[name], target, *arguments)}
        except Exception:
            response = {"error": traceback.format_exc()}
        # The next measurement is another process's, which needs every core.
        wait_until_idle()
        print(json.dumps(response), file=responses, flush=True)


if __name__ == "__main__":
    serve_requests(*sys.argv[1:])
