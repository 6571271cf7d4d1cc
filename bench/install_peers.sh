#!/usr/bin/env bash
# Installs the CPU peers under .peers, or $PEERS, from conda-forge. It needs micromamba.
# The argument "pyg" or "dgl" installs only that one.
set -euf
peers=$(realpath -m "${PEERS:-.peers}")
conda_forge=(--yes --quiet --override-channels --channel conda-forge)

if [ "${1:-pyg}" = pyg ]; then
  micromamba create "${conda_forge[@]}" -p "$peers/pyg" pyg-lib=0.4.0=cpu_py311* pytorch=2.7.1=cpu_mkl* pip
  "$peers/pyg/bin/pip" install --quiet 'torch-geometric==2.8.*' scipy sparse_dot_mkl jax duckdb pandas polars pyarrow tqdm lightning pytorch-frame pytest 'hypothesis<7'
fi

if [ "${1:-dgl}" = dgl ]; then
  # In the build with OpenBLAS, two thread pools compete, and a training step takes three times as long.
  micromamba create "${conda_forge[@]}" -p "$peers/dgl" python=3.11 pytorch=2.3.1=cpu_mkl* 'numpy<2' metis=5.1.1 liburing=2.7 pip
  micromamba install "${conda_forge[@]}" -p "$peers/dgl" --no-deps dgl=2.3.0=py311h1772aec_0 pytorch_cluster=1.6.3=py311h33839dc_4
  "$peers/dgl/bin/pip" install --quiet torchdata==0.7.1 'numpy<2' scipy pandas pydantic pyyaml psutil tqdm requests pytest 'hypothesis<7'
fi
