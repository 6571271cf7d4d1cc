"""Stored datasets and ID maps with torch tensors."""

import graphfeed as gf
import pytest

torch = pytest.importorskip("torch")


def test_save_dataset_keeps_bfloat16_and_tensors_that_require_a_gradient(tmp_path):
    x = torch.arange(6.0).reshape(2, 3)
    features = {"half": x.bfloat16(), "learned": torch.nn.Parameter(x.T.contiguous().T)}
    gf.save_dataset(tmp_path, gf.Graph([0, 1, 2], [1, 0]), features)
    for name, table in gf.open_dataset(tmp_path).features.items():
        rows = torch.from_dlpack(gf.gather(table, torch.tensor([1, 0])))
        assert torch.equal(rows, features[name].flip(0))


def test_id_map_takes_tensors():
    id_map = gf.IdMap(torch.tensor([30, 10]))
    assert id_map.decode_ids(torch.tensor([[1], [0]], dtype=torch.int32)).tolist() == [[10], [30]]
