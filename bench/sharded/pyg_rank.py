"""One rank of PyG's `DistNeighborLoader`, on a METIS partition with seeds from its own part."""

from __future__ import annotations

import os

import numpy as np
import torch
import torch.distributed as dist
from torch_geometric import distributed
from torch_geometric.data import Data
from torch_geometric.loader import ClusterData

from .workload import CLASS_COUNT, FANOUTS, Workload, get_rank, serve_measurements, time_epoch


def main() -> None:
    workload, rank = Workload.from_command_line(), get_rank()
    if not hasattr(torch.ops.pyg, "dist_neighbor_sample"):
        raise ImportError("DistNeighborLoader needs pyg-lib's dist_neighbor_sample operator")
    dist.init_process_group("gloo")
    directory = workload.get_partition_directory("pyg")
    if rank == 0 and not (directory / "META.json").exists():
        data = Data(
            x=workload.generate_features(workload.node_count),
            edge_index=torch.from_numpy(np.stack(workload.load_edges())).long(),
        )
        ClusterData._metis = lambda *_: workload.load_node_ranks()
        distributed.Partitioner(data, workload.world_size, str(directory)).generate_partition()
    dist.barrier()
    graph = distributed.LocalGraphStore.from_partition(str(directory), rank)
    features = distributed.LocalFeatureStore.from_partition(str(directory), rank)
    features.labels = torch.randint(CLASS_COUNT, (workload.node_count,))
    # In PyG 2.8, the deprecation warning has an invalid argument, which stops the constructor.
    distributed.dist_neighbor_sampler.warn = lambda *_, **__: None
    loader = distributed.DistNeighborLoader(
        (features, graph),
        FANOUTS,
        master_addr="127.0.0.1",
        master_port=int(os.environ["RPC_PORT"]),
        current_ctx=distributed.DistContext(
            rank, rank, workload.world_size, workload.world_size, "bench"
        ),
        input_nodes=workload.select_seeds((graph.node_pb == rank).nonzero().flatten()),
        batch_size=workload.batch_size,
        shuffle=True,
        concurrency=4,
    )
    serve_measurements(
        {"DistNeighborLoader": lambda: time_epoch(loader, lambda batch: len(batch.x))}
    )


if __name__ == "__main__":
    main()
