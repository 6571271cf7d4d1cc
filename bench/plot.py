"""Plots graphfeed against the fastest peer of each case, with the quartiles as error bars."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from .results import Result

_BATCH = r"(\w+) 1,024 \[10, 10, 10\]"
#: By file name, then by title: a panel's suite, and a pattern whose group is a case's graph.
PLOTS = {
    "performance-cpu.svg": {
        "An epoch of GraphSAGE": ("cpu-epoch", f"{_BATCH} 2T"),
        "A loader's batch, with features": ("cpu-load", f"{_BATCH} 2T"),
        "Sampling a batch": ("cpu-sample", f"{_BATCH} 2T"),
    },
    "performance.svg": {
        "An epoch of GraphSAGE": ("gpu-epoch", rf"{_BATCH} \(\d+ steps\)"),
        "Sampling a batch": ("gpu-sample", _BATCH),
        "Sampling a pinned graph": ("gpu-pinned", _BATCH),
    },
}


def _select_rows(results: Sequence[Result], suite: str, pattern: str) -> dict[str, Result]:
    return {
        match[1]: result
        for result in results
        if result.suite == suite
        and "Python" in result.measurements
        and result.list_peers()
        and (match := re.fullmatch(pattern, result.case))
    }


def _write_plot(path: Path, rows_by_title: dict[str, dict[str, Result]]) -> None:
    import matplotlib.pyplot as plt  # Deferred, so that other runs do not need matplotlib.

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = plt.subplots(1, len(rows_by_title), figsize=(9, 2.6), layout="constrained")
    for panel, (title, rows) in zip(panels, rows_by_title.items(), strict=True):
        peer_measurements = [row.measurements[row.list_peers()[0]] for row in rows.values()]
        graphfeed_measurements = [row.measurements["Python"] for row in rows.values()]
        for offset, label, color, measurements in [
            (-0.2, "fastest peer", "#9aa0a6", peer_measurements),
            (0.2, "graphfeed, from Python", "#1967d2", graphfeed_measurements),
        ]:
            times = [measurement.get_quartiles_ms() for measurement in measurements]
            errors = [(time.median - time.lower, time.upper - time.median) for time in times]
            bars = panel.barh(
                [index + offset for index in range(len(rows))],
                [time.median for time in times],
                0.4,
                xerr=list(zip(*errors, strict=True)),
                color=color,
                label=label,
            )
            panel.bar_label(bars, fmt=lambda value: f"{float(f'{value:.3g}'):,g}", padding=2)
        panel.set_yticks(range(len(rows)), list(rows))
        panel.set(title=title, xlabel="milliseconds")
        panel.invert_yaxis()
        panel.margins(x=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def write_plots(directory: Path, results: Sequence[Result]) -> None:
    """Write each of `PLOTS` for which `results` has every panel."""
    for file_name, panels in PLOTS.items():
        rows_by_title = {title: _select_rows(results, *panel) for title, panel in panels.items()}
        if all(rows_by_title.values()):
            _write_plot(directory / file_name, rows_by_title)
