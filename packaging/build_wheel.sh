#!/usr/bin/env bash
# Builds a manylinux_2_28 wheel for $1, which is x86_64 or aarch64, from the source distribution.
# It puts both in $2, or in dist. It needs micromamba and Python, and no Rust.
#
# The toolchain is installed under .peers, or $PEERS: the oldest Rust that Cargo.toml allows, and a
# linker with the libraries of glibc 2.28.
set -euo pipefail
architecture=${1:-}
case $architecture in
  x86_64) conda_platform=linux-64 ;;
  aarch64) conda_platform=linux-aarch64 ;;
  *) echo "the architecture is '$architecture'; it must be x86_64 or aarch64" >&2; exit 2 ;;
esac
checkout=$(cd "$(dirname "$0")/.." && pwd)
output_directory=$(realpath -m "${2:-dist}")
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$checkout/Cargo.toml")
target=$architecture-unknown-linux-gnu
platform_tag=manylinux_2_28_$architecture
toolchain=$(realpath -m "${PEERS:-$checkout/.peers}/rust-$rust_version-$architecture")

if [ ! -x "$toolchain/python/bin/auditwheel" ]; then
  micromamba create --yes --quiet --override-channels --channel conda-forge -p "$toolchain" \
    "rust=$rust_version" "rust-std-$target" "gcc_impl_$conda_platform" "sysroot_$conda_platform=2.28"
  python3 -m venv "$toolchain/python"
  "$toolchain/python/bin/pip" install --quiet --disable-pip-version-check build patchelf wheel 'auditwheel>=6.4'
fi

temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
export PATH=$toolchain/python/bin:$toolchain/bin:$PATH
export CARGO_BUILD_TARGET=$target CARGO_TARGET_DIR=$checkout/target/wheels
export "CARGO_TARGET_${architecture^^}_UNKNOWN_LINUX_GNU_LINKER=$architecture-conda-linux-gnu-gcc"
export _PYTHON_HOST_PLATFORM=linux-$architecture

python -m build --outdir "$temporary_directory" "$checkout" >"$temporary_directory/log" 2>&1 ||
  { cat "$temporary_directory/log" >&2; exit 1; }
cd "$temporary_directory"
# This linker always adds its own directory to the library's search path.
wheel unpack --dest unpacked ./*.whl >/dev/null
patchelf --remove-rpath unpacked/*/graphfeed/libgraphfeed.so
wheel pack unpacked/* >/dev/null
# auditwheel tags the wheel with the oldest glibc that has its symbols, so the copy fails if the
# library needs a newer one.
auditwheel repair --only-plat --wheel-dir repaired ./*.whl
mkdir -p "$output_directory"
cp repaired/*"$platform_tag".whl ./*.tar.gz "$output_directory"
