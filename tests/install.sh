#!/usr/bin/env bash
# Installs graphfeed outside the checkout with pip, a wheel and `make install`, and runs each.
# It needs cmake, pkg-config and micromamba. The pip step tests the committed files.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
peers=$(realpath -m "${PEERS:-$checkout/.peers}")
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
unset GRAPHFEED_LIBRARY PYTHONPATH
export CARGO_TARGET_DIR=$checkout/target/packages
cd "$temporary_directory"

# $1 is the requirement for pip, and $2 the PATH during its installation.
run_in_new_environment() {
  python3 -m venv --clear env
  PATH=$2 env/bin/python -m pip install --quiet --disable-pip-version-check "$1"
  PATH=/nonexistent env/bin/python "$checkout/examples/link_batches.py" --batches 1 | tail -n 1
}

echo "pip install git+file://"
# This tests the packaging, so the library is not optimized.
CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 \
  run_in_new_environment "git+file://$checkout" "$PATH"

echo "The manylinux wheel, built from the source distribution with the oldest Rust, and run without Rust"
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$checkout/Cargo.toml")
grep --quiet "Rust $rust_version or later" "$checkout/README.md" ||
  { echo "README.md does not name Rust $rust_version, as Cargo.toml does"; exit 1; }
PEERS=$peers "$checkout/packaging/build_wheel.sh" "$(uname -m)" dist
wheel=$(echo "dist/graphfeed-"*"-py3-none-manylinux_2_28_$(uname -m).whl")
stat --format '%n: %s bytes' "$wheel"
test "$(stat --format %s "$wheel")" -lt 10000000
run_in_new_environment "$wheel" /nonexistent

echo "The command line, with the extra"
env/bin/python -m pip install --quiet --disable-pip-version-check "${wheel}[io]"
printf 'source,target\nalice,bob\nbob,carol\n' >edges.csv
PATH=/nonexistent env/bin/graphfeed convert --quiet edges.csv dataset
PATH=/nonexistent env/bin/graphfeed info --verify dataset | grep '3 nodes, 2 edges'

echo "make install, with pkg-config and CMake"
env -u CARGO_TARGET_DIR make --silent -C "$checkout" install PREFIX="$temporary_directory/a prefix"
mv "a prefix" prefix
export PKG_CONFIG_PATH=$temporary_directory/prefix/lib/pkgconfig
# shellcheck disable=SC2046
cc "$checkout/ctests/main_job_c.c" $(pkg-config --cflags --libs graphfeed) -o main_job
LD_LIBRARY_PATH=$temporary_directory/prefix/lib ./main_job cpu >batch
test -s batch
cmake -S "$checkout/examples" -B examples -DCMAKE_PREFIX_PATH="$temporary_directory/prefix" >/dev/null
cmake --build examples >/dev/null
test "$(examples/loader)" = "$(examples/loader_static)"
examples/loader
