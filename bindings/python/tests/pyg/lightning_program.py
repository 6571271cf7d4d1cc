"""Trains under Lightning's DDP in two processes, and saves the targets that each rank received.

Usage: lightning_program.py OUTPUT_DIRECTORY
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import lightning
import torch
from graphfeed.pyg import LinkNeighborLoader, NeighborLoader
from graphfeed.pyg.lightning import LightningLinkData, LightningNodeData
from support.pyg_data import create_untyped_data


class TargetRecorder(lightning.LightningModule):
    """Trains on four loaders at once, each of which reaches Lightning in another way."""

    def __init__(self, output_directory):
        super().__init__()
        self.layer, self.output_directory = torch.nn.Linear(4, 1), output_directory
        self.data, self.targets = create_untyped_data(), defaultdict(list)
        self.pairs = self.data.edge_index[:, :60]
        # These two are pickled, and Lightning rebuilds them from their attributes.
        self.loaders = {
            "nodes": NeighborLoader(self.data, [2], batch_size=10, shuffle=True),
            "links": LinkNeighborLoader(
                self.data, [2], self.pairs, neg_sampling_ratio=1, batch_size=10, shuffle=True
            ),
        }

    def train_dataloader(self):
        options = {"num_neighbors": [2], "batch_size": 10, "pin_memory": False}
        return self.loaders | {
            "node_module": LightningNodeData(
                self.data, torch.arange(60), **options
            ).train_dataloader(),
            "link_module": LightningLinkData(self.data, self.pairs, **options).train_dataloader(),
        }

    def training_step(self, batches, batch_index):
        for name, batch in batches.items():
            self.targets[f"{name} {self.current_epoch}"] += batch.input_id.tolist()
        assert batches["links"].edge_label.tolist() == [1] * 10 + [0] * 10
        return sum(self.layer(batch.x).sum() for batch in batches.values())

    def on_train_end(self):
        path = Path(self.output_directory) / f"{self.global_rank}.json"
        path.write_text(json.dumps(self.targets))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


if __name__ == "__main__":
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp_spawn",
        max_epochs=2,
        barebones=True,
        default_root_dir=sys.argv[1],
    )
    trainer.fit(TargetRecorder(sys.argv[1]))
