"""Compile each `.cu` file under kernels/ to kernels/ptx/, with the pinned NVRTC wheel."""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import re
import sys
from importlib import metadata
from pathlib import Path

KERNEL_DIRECTORY = Path(__file__).resolve().parents[1] / "kernels"
PTX_DIRECTORY = KERNEL_DIRECTORY / "ptx"
# The oldest CUDA 12 compiler and the oldest target with independent thread scheduling,
# so that every CUDA 12 or 13 driver can JIT-compile the PTX.
NVRTC_OPTIONS = [
    b"--gpu-architecture=compute_70",
    b"--std=c++17",
    b"-default-device",
    b"--include-path=" + bytes(KERNEL_DIRECTORY),
]


def load_nvrtc() -> ctypes.CDLL:
    """Load NVRTC from its wheel, after the builtins library that it opens by name."""
    distribution = metadata.distribution("nvidia-cuda-nvrtc-cu12")
    library_directory = Path(str(distribution.locate_file("nvidia/cuda_nvrtc/lib")))
    ctypes.CDLL(str(next(library_directory.glob("libnvrtc-builtins.so.*"))))
    return ctypes.CDLL(str(library_directory / "libnvrtc.so.12"))


def hash_sources(source_path: Path) -> str:
    """Hash `source_path` and the headers that it includes, breadth first. build.rs verifies it."""
    paths = [source_path]
    for path in paths:
        for name in re.findall(r'^#include "(.*?)"', path.read_text(), re.MULTILINE):
            if KERNEL_DIRECTORY / name not in paths:
                paths.append(KERNEL_DIRECTORY / name)
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def compile_source(nvrtc: ctypes.CDLL, name: str, source: bytes) -> str:
    """Return the PTX of `source`. Exit if the compiler reports an error or a warning."""
    program = ctypes.c_void_p()

    def read_output(output_name: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{output_name}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{output_name}")(program, buffer)
        return buffer.value.decode()

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name.encode(), 0, None, None)
    options = (ctypes.c_char_p * len(NVRTC_OPTIONS))(*NVRTC_OPTIONS)
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = read_output("ProgramLog")
    if status != 0 or log.strip():
        sys.exit(log)
    return read_output("PTX")


def compile_module(nvrtc: ctypes.CDLL, source_path: Path) -> str:
    """Return the contents of the PTX file for `source_path`."""
    name = source_path.relative_to(KERNEL_DIRECTORY).as_posix()
    return (
        f"// Generated from {name} by `make ptx`. Do not edit.\n"
        f"// Sources: {hash_sources(source_path)}\n"
        + compile_source(nvrtc, name, source_path.read_bytes())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    arguments = parser.parse_args()
    nvrtc = load_nvrtc()
    for source_path in sorted(KERNEL_DIRECTORY.glob("*/*.cu")):
        ptx_path = PTX_DIRECTORY / f"{source_path.stem}.ptx"
        ptx = ptx_path.read_text() if ptx_path.exists() else ""
        if arguments.check:
            if ptx != compile_module(nvrtc, source_path):
                sys.exit(f"{ptx_path} is out of date: delete it and run `make ptx`")
        elif hash_sources(source_path) not in ptx:
            ptx_path.write_text(compile_module(nvrtc, source_path))


if __name__ == "__main__":
    main()
