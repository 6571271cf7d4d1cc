"""Formats results as Markdown tables, and writes them into a page."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from .results import PAIRED_PEERS, Measurement, Quartiles, Result

COLUMNS = [
    *("Case", "graphfeed", "Baseline", "Change", "Fastest peer", "Ratio", "Of the limit"),
    *("Set-up, s", "Peak, MB", "Other peers", "Failed"),
]


def _format_number(value: float) -> str:
    """Return three significant digits, without an exponent."""
    if not math.isfinite(value) or value <= 0:
        return "0" if value <= 0 else ""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(rounded)))}f}"


def _format_quartiles(quartiles: Quartiles, unit: str = "") -> str:
    lower, median, upper = map(_format_number, quartiles)
    return f"{median}{unit} ({lower} to {upper})"


def _format_peer_name(label: str, measurement: Measurement) -> str:
    count = measurement.worker_count
    return f"{label} with {count} worker{'s' * (count > 1)}" if count else label


def _list_cells(
    result: Result, label: str, peers: Sequence[str], shows_change: bool
) -> dict[str, str]:
    """Return the cells of the row that compares `label` with the first of `peers`, by column."""
    measurement = result.measurements[label]
    cells = {
        "Case": result.case if label == "Python" else f"{result.case}, {label}",
        "graphfeed": _format_quartiles(measurement.get_quartiles_ms()),
    }
    if limit := result.measurements.get("hardware limit"):
        cells["Of the limit"] = f"{limit.get_median_ms() / measurement.get_median_ms():.0%}"
    if not peers:
        return cells
    peer, *other_peers = peers
    peer_measurement = result.measurements[peer]
    peer_time = _format_quartiles(peer_measurement.get_quartiles_ms())
    speedup = result.compute_speedup(label, peer)
    if peer == "baseline" and shows_change:
        lower, median, upper = (f"{1 / ratio - 1:+.0%}" for ratio in reversed(speedup))
        return cells | {"Baseline": peer_time, "Change": f"{median} ({lower} to {upper})"}
    if peer == "baseline":
        cells["Baseline"] = peer_time
    else:
        cells["Fastest peer"] = f"{peer_time}, {_format_peer_name(peer, peer_measurement)}"
    cells["Ratio"] = _format_quartiles(speedup, "\N{MULTIPLICATION SIGN}")
    pair = measurement, peer_measurement
    if math.isfinite(measurement.setup_seconds):
        cells["Set-up, s"] = " / ".join(_format_number(side.setup_seconds) for side in pair)
        cells["Peak, MB"] = " / ".join(f"{side.peak_bytes / 1e6:,.0f}" for side in pair)
    if other_peers:
        cells["Other peers"] = ", ".join(
            f"{other} {_format_number(result.measurements[other].get_median_ms())}"
            for other in other_peers
        )
    return cells


def format_table(results: Sequence[Result]) -> str:
    """Return the table of one suite."""
    rows, speedups = [], []
    # A suite whose cases add work to their baselines shows the increase instead of a ratio.
    baseline_speedups = [
        result.compute_speedup("Python", "baseline").median
        for result in results
        if {"Python", "baseline"} <= result.measurements.keys()
    ]
    shows_change = statistics.median(baseline_speedups or [1]) < 1
    for result in results:
        peers = result.list_peers()
        for label in ("Python", "C", *PAIRED_PEERS):
            if label not in result.measurements:
                continue
            candidates = [peer for peer in peers if peer in PAIRED_PEERS.get(label, peers)]
            rows.append(_list_cells(result, label, candidates, shows_change))
            if label == "Python" and "Ratio" in rows[-1]:
                speedups.append(result.compute_speedup(label, peers[0]).median)
        if result.errors:
            rows.append({"Case": result.case, "Failed": ", ".join(result.errors)})
    columns = [column for column in COLUMNS if any(column in row for row in rows)]
    lines = [columns, ["---"] * len(columns)]
    lines += [[row.get(column, "") for column in columns] for row in rows]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if len(speedups) < 10:
        return table
    mean, lowest = map(_format_number, (statistics.geometric_mean(speedups), min(speedups)))
    return f"{table}\n\nThe geometric mean of the ratios is {mean}, and the lowest is {lowest}."


def replace_blocks(page: Path, blocks: dict[str, str]) -> list[str]:
    """Put each of `blocks` between the lines `<!-- NAME -->` and `<!-- end -->` of `page`.

    A table with fewer cells than the page's, as from a run that lacks peers or graphs, is omitted.
    The names of those blocks are returned.
    """
    omitted_names = []

    def replace_block(match: re.Match[str]) -> str:
        if (name := match[1]) not in blocks:
            return match[0]
        if blocks[name].count("|") < match[0].count("|"):
            omitted_names.append(name)
            return match[0]
        return f"<!-- {name} -->\n{blocks[name]}\n\n<!-- end -->"

    pattern = r"^<!-- ([\w-]+) -->$.*?^<!-- end -->$"
    page.write_text(re.sub(pattern, replace_block, page.read_text(), flags=re.M | re.S))
    return omitted_names
