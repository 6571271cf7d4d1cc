"""Fixtures and settings for all Python tests.

The test directories mirror the library's operations. `support` holds shared code, and
reference.py defines the expected result of every sampler. Test file names must be unique.

Environment variables:
    GRAPHFEED_TEST_EXAMPLES: The number of examples per property-based test (default 60).
    GRAPHFEED_TEST_GPU: Any value makes a missing GPU an error. "emulated" (the mock driver) and
        "sanitized" (compute-sanitizer) also reduce the input sizes.
    GRAPHFEED_TEST_DATA: A directory of real graphs as .npz files.
"""

import os
from collections import Counter

import graphfeed as gf
import pytest
from graphfeed import _alias_search
from hypothesis import HealthCheck, settings
from support.placement import IS_EMULATED, Placement

# By default JAX reserves most of the GPU's memory at its first use.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

settings.register_profile(
    "deterministic",
    max_examples=int(os.environ.get("GRAPHFEED_TEST_EXAMPLES", "60")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("deterministic")


def pytest_sessionstart():
    if os.environ.get("GRAPHFEED_TEST_GPU") and not gf.cuda_available():
        pytest.exit("GRAPHFEED_TEST_GPU is set, but there is no GPU", 1)


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{reason} ({count} tests)")


def create_placement_or_skip(name):
    if name != "cpu" and not gf.cuda_available():
        pytest.skip("no GPU")
    return Placement(name)


@pytest.fixture(params=["cpu", "cuda", "pinned", "pageable"])
def placement(request):
    """Each `Placement`."""
    return create_placement_or_skip(request.param)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Each `Placement` that stores all inputs on the compute device."""
    return create_placement_or_skip(request.param)


# The parameter puts "cuda" in the test ID, by which `make memcheck` selects tests.
@pytest.fixture(params=["cuda"])
def cuda(request):
    """The "cuda" `Placement`."""
    return create_placement_or_skip(request.param)


@pytest.fixture
def pinned():
    """The "pinned" `Placement`."""
    return create_placement_or_skip("pinned")


def skip_without_torch_gpu(torch):
    if IS_EMULATED or not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture
def torch_cuda():
    """The `torch` module. Skips the test unless torch can use a GPU."""
    torch = pytest.importorskip("torch")
    skip_without_torch_gpu(torch)
    return torch


@pytest.fixture
def torch_device(device):
    """The name of `device`. Skips the test unless torch can use that device."""
    torch = pytest.importorskip("torch")
    if device.name == "cuda":
        skip_without_torch_gpu(torch)
    return device.name


@pytest.fixture(autouse=True)
def _restore_config():
    initial_config = gf.config.list()
    yield
    for key, value in initial_config.items():
        gf.config.set(key, value)


@pytest.fixture
def allow_complete_searches(monkeypatch):
    monkeypatch.setattr(_alias_search, "_MAX_AMORTIZED_TIME_SHARE", 1)
    monkeypatch.setattr(_alias_search._AliasSearch, "next_amortized_time", 0)
