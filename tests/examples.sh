#!/usr/bin/env bash
# Builds the examples for framework authors against `make install`, and checks their output.
# $1 is a Python interpreter that has torch. It needs cmake. With GRAPHFEED_TEST_DATA, it also
# compares the accuracy of graphsage.cpp on Cora with that of node_classification.py.
set -euo pipefail
python=$1
checkout=$(cd "$(dirname "$0")/.." && pwd)
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
prefix=$temporary_directory/prefix
examples=$checkout/examples
unset GRAPHFEED_LIBRARY
export PYTHONPATH=$checkout/bindings/python
cd "$temporary_directory"

make --silent -C "$checkout" install PREFIX="$prefix"
# conda-forge's libtorch is in the environment's prefix, and needs the newer libstdc++ beside it.
environment=$("$python" -c 'import sys; print(sys.prefix)')
torch_prefix=$("$python" -c 'import torch; print(torch.utils.cmake_prefix_path)')
cmake -S "$examples" -B build -DWITH_TORCH=ON -DWITH_PYTHON=ON -DPython_EXECUTABLE="$python" \
  -DCMAKE_PREFIX_PATH="$prefix;$environment;$torch_prefix" \
  -DCMAKE_EXE_LINKER_FLAGS="-L$environment/lib -Wl,-rpath,$environment/lib" \
  -DCMAKE_CXX_FLAGS='-Wall -Wextra -Wpedantic -Werror' >build.log 2>&1 || { cat build.log; exit 1; }
cmake --build build --parallel 2 --target graphsage python_host >/dev/null

echo "ctypes_host.py"
LD_LIBRARY_PATH=$prefix/lib "$python" -I -S "$examples/ctypes_host.py" | diff - <(cat <<'END'
nodes [0, 1, 2, 3] rows [0, 10, 20, 30]
nodes [0, 2, 3] rows [0, 20, 30]
table [0, 10, 20, 33]
spmm.tuned False
spmm.tuned True
END
)

echo "python_host.cpp"
build/python_host "$examples/call_host.py" | diff - <(cat <<'END'
reachable nodes [3, 4]
error: hop_count is 0; it must be 1 or more
END
)

# Runs the command "${@:2}" with each seed below $1 as its last argument, and prints the mean accuracy.
measure_mean_accuracy() {
  for ((seed = 0; seed < $1; ++seed)); do
    "${@:2}" "$seed" 2>training.log || { cat training.log >&2; exit 1; }
  done | awk '{ sum += $NF } END { print sum / NR }'
}

export GRAPHFEED_LIBRARY=$prefix/lib/libgraphfeed.so
"$python" "$examples/store_dataset.py" generated
accuracy=$(measure_mean_accuracy 1 build/graphsage generated cpu 3)
echo "graphsage.cpp: accuracy $accuracy on the generated graph"
awk "BEGIN { exit !($accuracy > 0.7) }"

if [ -n "${GRAPHFEED_TEST_DATA:-}" ]; then
  cora=$(cd "$checkout" && realpath "$GRAPHFEED_TEST_DATA/cora.npz")
  "$python" "$examples/store_dataset.py" cora "$cora"
  accuracy=$(measure_mean_accuracy 5 build/graphsage cora cpu 20)
  expected=$(measure_mean_accuracy 5 "$python" "$examples/node_classification.py" "$cora" --seed)
  echo "graphsage.cpp: accuracy $accuracy on Cora; node_classification.py: $expected"
  awk "BEGIN { exit !($accuracy > $expected - 0.015) }"
fi
