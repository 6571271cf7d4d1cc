"""Graph neural network layers and models for torch. Importing this module imports torch.

The layers and the models have the arguments, the defaults and the `state_dict` keys of their
namesakes in PyG.
"""

from .embedding import Embedding
from .gat_conv import GATConv
from .models import GAT, GraphSAGE
from .sage_conv import SAGEConv

__all__ = ["GAT", "Embedding", "GATConv", "GraphSAGE", "SAGEConv"]
