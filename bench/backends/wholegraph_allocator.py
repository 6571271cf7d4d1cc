"""Builds WholeGraph's optional C++ allocator, which saves a Python callback in each allocation.

`python -m bench` runs this module before the GPU suites. It needs ninja and the CUDA toolkit.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from ..data import REPOSITORY_ROOT
from ..trial import check_output

MODULE_NAME = "pylibwholegraph_torch_ext"
#: By file: the replacement without which WholeGraph 26.10's sources do not compile.
_SOURCE_CORRECTIONS = {
    "torch_utils.cpp": ("storage().data()", "storage().mutable_data()"),
    "wholegraph_torch_ext.cpp": (
        "wholegraph_torch::free_context_data(",
        "wholegraph_torch::torch_common_free_func(",
    ),
}


def get_module_path() -> Path:
    directory = REPOSITORY_ROOT / "build" / "wholegraph" / metadata.version("torch")
    return directory / f"{MODULE_NAME}.so"


def import_wholegraph() -> Any:
    os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    import librmm
    import torch

    torch.zeros(1, device="cuda")
    librmm.load_library()
    import pylibwholegraph.torch

    return pylibwholegraph.torch


def _set_allocator(module: Any) -> None:
    from pylibwholegraph.torch import wholegraph_env

    wholegraph_env.torch_cpp_ext_lib, wholegraph_env.torch_cpp_ext_loaded = module, True


def build_allocator() -> None:
    """Write the module to `get_module_path()`, if WholeGraph gives a correct result with it.

    WholeGraph's own `compile_cpp_extension` does not find the headers of its wheels.
    """
    sources = Path(import_wholegraph().__file__).parents[1] / "torch_cpp_ext"
    import libwholegraph
    import torch
    from pylibwholegraph.torch.graph_ops import append_unique
    from torch.utils import cpp_extension

    prefix, directory = Path(libwholegraph.__file__).parent, get_module_path().parent / "objects"
    directory.mkdir(parents=True, exist_ok=True)
    sources = shutil.copytree(sources, directory.with_name("sources"), dirs_exist_ok=True)
    for name, (old, new) in _SOURCE_CORRECTIONS.items():
        (sources / name).write_text((sources / name).read_text().replace(old, new))
    module = cpp_extension.load(
        MODULE_NAME,
        list(map(str, sorted(sources.glob("*.cpp")))),
        extra_cflags=["-O1"],
        extra_ldflags=[f"-L{prefix / 'lib64'}", "-lwholegraph"],
        extra_include_paths=[str(prefix / "include")],
        build_directory=str(directory),
        with_cuda=True,
    )
    _set_allocator(module)
    ids = torch.arange(8, dtype=torch.int32, device="cuda")
    check_output(len(append_unique(ids[:4], ids)) == 8, "append_unique returns 8 IDs")
    shutil.copy(module.__file__, get_module_path())


def install_allocator() -> None:
    """Make WholeGraph use the built allocator. Call it before WholeGraph's first operation."""
    spec = importlib.util.spec_from_file_location(MODULE_NAME, get_module_path())
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    _set_allocator(module)


if __name__ == "__main__":
    build_allocator()
