"""Describes a PyG batch independently of the order of its nodes and edges."""

from support.pyg_data import torch

_NODE_ROW_NAMES = ("x", "y", "time", "node_array")
_EDGE_ROW_NAMES = ("edge_attr", "edge_time", "edge_weight")


def get_store(data, key):
    return data[key] if key else data


def canonicalize_batch(batch, data):
    """Check the attribute rows of `batch`. Return its other fields in order-independent form."""
    canonical = {}

    def to_global_ids(node_type, local_ids):
        store, local_ids = get_store(batch, node_type), local_ids.flatten()
        trees = store.batch[local_ids] if "batch" in store else torch.zeros_like(local_ids)
        return list(zip(trees.tolist(), store.n_id[local_ids].tolist(), strict=True))

    for store in batch.stores:
        key = store._key
        src, dst = (key[0], key[2]) if isinstance(key, tuple) else (key, key)
        for name, value in store.items():
            if name in _NODE_ROW_NAMES + _EDGE_ROW_NAMES:
                ids = store["n_id" if name in _NODE_ROW_NAMES else "e_id"].cpu()
                table = torch.as_tensor(get_store(data, key)[name])
                assert torch.equal(value.cpu(), table.cpu()[ids])
            elif name == "n_id":
                canonical[key, name] = sorted(to_global_ids(key, torch.arange(len(value))))
            elif name == "edge_index":
                # An edge and its reverse are merged in a bidirectional batch, with either one's ID.
                has_ids = "num_sampled_edges" in store
                edge_ids = store.e_id.tolist() if has_ids else [-1] * value.shape[1]
                endpoints = to_global_ids(src, value[0]), to_global_ids(dst, value[1])
                canonical[key, name] = sorted(zip(*endpoints, edge_ids, strict=True))
            elif name == "edge_label_index":
                canonical[key, name] = to_global_ids(src, value[0]), to_global_ids(dst, value[1])
            elif name not in ("e_id", "batch"):
                canonical[key, name] = value.tolist() if torch.is_tensor(value) else value
            canonical[key, name, "dtype"] = getattr(value, "dtype", None)
    return canonical
