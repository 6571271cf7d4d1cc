"""The measurements of a benchmark run, their statistics, and their JSON form."""

from __future__ import annotations

import itertools
import json
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

#: By the label of a second graphfeed backend: the peers that do the same work with the same model.
PAIRED_PEERS = {
    "graphfeed.pyg": ("PyG",),
    "PyG's layers": ("WholeGraph", "WholeGraph with a thread"),
}
NON_PEER_LABELS = ("Python", "C", "hardware limit", *PAIRED_PEERS)


def is_peer(label: str) -> bool:
    return label not in NON_PEER_LABELS


class Quartiles(NamedTuple):
    lower: float
    median: float
    upper: float

    @classmethod
    def from_values(cls, values: Iterable[float]) -> Quartiles:
        return cls(*np.percentile(list(values), [25, 50, 75]).tolist())


@dataclass
class Measurement:
    """One backend's figures for one case."""

    peak_bytes: float = math.nan
    #: From the input arrays until the first result, if `Case.has_setup`.
    setup_seconds: float = math.nan
    #: A time from before the rounds, if it is representative of them.
    initial_seconds: float = math.inf
    worker_count: int = 0
    #: The seconds of each call, by round.
    rounds: list[list[float]] = field(default_factory=list)

    def get_min_seconds(self) -> float:
        return min([self.initial_seconds, *map(statistics.median, self.rounds)])

    def get_quartiles_ms(self) -> Quartiles:
        return Quartiles.from_values(1e3 * seconds for seconds in itertools.chain(*self.rounds))

    def get_median_ms(self) -> float:
        return self.get_quartiles_ms().median


@dataclass
class Result:
    suite: str
    case: str
    measurements: dict[str, Measurement]
    #: By label: the exception that ended a backend's measurement.
    errors: dict[str, str] = field(default_factory=dict)

    def list_peers(self) -> list[str]:
        """Return the labels of the peers in this run, fastest first."""
        labels = filter(is_peer, self.measurements)
        return sorted(labels, key=lambda label: self.measurements[label].get_median_ms())

    def compute_speedup(self, label: str, peer: str) -> Quartiles:
        """Return the ratio of `peer`'s median to `label`'s, between those of opposite quartiles."""
        time, peer_time = (self.measurements[name].get_quartiles_ms() for name in (label, peer))
        return Quartiles(
            peer_time.lower / time.upper,
            peer_time.median / time.median,
            peer_time.upper / time.lower,
        )


def save_results(path: Path, results: Sequence[Result]) -> None:
    path.write_text(json.dumps([asdict(result) for result in results]))


def load_results(path: Path) -> list[Result]:
    results = [Result(**fields) for fields in json.loads(path.read_text())]
    for result in results:
        result.measurements = {
            label: Measurement(**fields)  # type: ignore[arg-type]
            for label, fields in result.measurements.items()
        }
    return results
