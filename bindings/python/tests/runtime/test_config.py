"""`gf.config` and its environment variables."""

import graphfeed as gf
import numpy as np
import pytest
from support.processes import run_python


def test_config_set_rejects_invalid_keys_and_values():
    assert {"threads", "log.level", "spmm.tuned"} <= gf.config.list().keys()
    gf.config.set("threads", 3)
    for key, value, error_type in [
        ("thread", 1, ValueError),
        ("threads", 0, ValueError),
        ("threads", "2", TypeError),
        ("threads", True, TypeError),
        ("log.level", "loud", ValueError),
        ("spmm.tuned", 2, ValueError),
    ]:
        with pytest.raises(error_type, match=key):
            gf.config.set(key, value)
    assert gf.config.get("threads") == 3


def test_config_set_frees_memory_above_a_lowered_cache_limit():
    gf.gather(np.zeros((1, 1000)), np.zeros(1000, int))
    assert gf.memory_stats()["host_cached"] >= 8_000_000
    gf.config.set("memory.host_cache", 0)
    assert gf.memory_stats()["host_cached"] == 0


def test_use_libxsmm_sets_the_spmm_tuned_key():
    assert gf.is_libxsmm_enabled()
    gf.use_libxsmm(False)
    assert gf.config.get("spmm.tuned") is False


def test_config_reads_defaults_from_the_environment():
    source = "print(*map(gf.config.get, ['threads', 'spmm.tuned', 'log.level']))"
    assert (
        run_python(source, GRAPHFEED_THREADS="5", GRAPHFEED_SPMM_TUNED="0").stdout
        == "5 False warn\n"
    )
    assert (
        "GRAPHFEED_THREADS: threads must be" in run_python(source, GRAPHFEED_THREADS="many").stderr
    )
