"""The inputs of the tests of `graphfeed.nn` and of captured steps. This module imports torch."""

import graphfeed as gf
import torch

from support.loader_inputs import DST, NODE_COUNT, SRC

WIDTH, CLASS_COUNT, EDGE_WIDTH = 10, 5, 3
_generator = torch.Generator().manual_seed(0)
FEATURES = torch.randn(NODE_COUNT, WIDTH, generator=_generator)
EDGE_FEATURES = torch.randn(len(SRC), EDGE_WIDTH, generator=_generator)
LABELS = torch.randint(CLASS_COUNT, (NODE_COUNT,), generator=_generator)
EDGE_INDEX = torch.stack([torch.from_numpy(SRC), torch.from_numpy(DST)]).long()


def create_graph(device):
    return gf.Graph.from_edges(*EDGE_INDEX, NODE_COUNT).to(device)


def create_node_loader(device, seeds=range(150), fanouts=(3, 3), **options):
    """Return a loader whose last batch is short."""
    defaults = {
        "batch_size": 64,
        "features": {"x": FEATURES.to(device)},
        "labels": LABELS.to(device),
    }
    return gf.NodeLoader(create_graph(device), list(seeds), list(fanouts), **(defaults | options))


def create_twins(name, device, *args, **options):
    """Return graphfeed's and PyG's module `name`, with the same random parameters."""
    import graphfeed.nn
    import torch_geometric.nn

    torch.manual_seed(0)
    module, pyg_module = (
        getattr(package, name)(*args, **options).to(device)
        for package in (graphfeed.nn, torch_geometric.nn)
    )
    with torch.no_grad():
        for parameter in pyg_module.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    module.load_state_dict(pyg_module.state_dict())
    pyg_module.load_state_dict(module.state_dict())
    # An optimizer's checkpoint identifies the parameters by their order.
    assert list(dict(module.named_parameters())) == list(dict(pyg_module.named_parameters()))
    return module, pyg_module


def assert_same_gradients(module, output, reference, expected, inputs=()):
    """Compare two outputs, and their gradients for the parameters and for `inputs`."""
    torch.testing.assert_close(output, expected, rtol=1e-4, atol=1e-4)
    output_grad = torch.randn_like(expected)
    gradients, expected_gradients = (
        torch.autograd.grad(
            rows, [*owner.parameters(), *inputs], output_grad, materialize_grads=True
        )
        for owner, rows in [(module, output), (reference, expected)]
    )
    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-3, atol=1e-3)
