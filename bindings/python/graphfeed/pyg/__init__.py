"""Drop-in replacements for PyG's loaders, which yield `Data` and `HeteroData` without pyg-lib."""

from ._link_neighbor_loader import LinkNeighborLoader
from ._neighbor_loader import NeighborLoader
from ._options import CompatibilityOptions
from ._sampler import NeighborSampler
from ._table_attributes import patch_pyg_stores

__all__ = ["CompatibilityOptions", "LinkNeighborLoader", "NeighborLoader", "NeighborSampler"]

patch_pyg_stores()
