"""The column `times` of `read_graph`."""

import datetime

import graphfeed as gf
import numpy as np
import pytest

pytest.importorskip("duckdb")

DATES = [datetime.datetime(2024, 2, 1, 0, 5), datetime.datetime(2023, 12, 25, 13, 30)]
SECONDS = [1706745900, 1703511000]


def read_times(values, **options):
    table = {"src": [0] * len(values), "dst": [1] * len(values), "time": values}
    return gf.read_graph(table, times="time", **options).get_edge_times().tolist()


@pytest.mark.parametrize(
    "template",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M",
        "%Y/%m/%d %H:%M:%S.000+0000",
        "%d/%m/%Y %H:%M",
        "%-m/%-d/%Y %-I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S",
        "%b %d, %Y, %I:%M %p",
        "%a, %d %b %Y %H:%M:%S +0000",
    ],
)
def test_read_graph_converts_each_spelling_of_a_date(template):
    assert read_times([date.strftime(template) for date in DATES], time_unit="s") == SECONDS


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1970-01-01T02:00:00.25+02:00", "1969-12-31"], {}, [250_000, -86_400_000_000]),
        (["1970-01-01 00:00:00.000000001"], {"time_unit": "ns"}, [1]),
        (["02/01/70"], {"time_format": "%d/%m/%y", "time_unit": "s"}, [86_400]),
        ([19700102], {"time_format": "%Y%m%d", "time_unit": "s"}, [86_400]),
        (DATES, {"time_unit": "s"}, SECONDS),
        ([datetime.date(1970, 1, 2)], {"time_unit": "ms"}, [86_400_000]),
        (np.array([1], "datetime64[ns]"), {"time_unit": "ns"}, [1]),
        (np.array([2], "timedelta64[s]"), {"time_unit": "ms"}, [2000]),
        ([" 5", "1.0e3", str(2**62 + 1)], {}, [5, 1000, 2**62 + 1]),
        (["1289241911.72836"], {"time_scale": 10**5}, [128924191172836]),
        (["25570", "25569.5"], {"time_format": "excel", "time_unit": "s"}, [86_400, 43_200]),
        (["45293", "45294"], {"time_format": "number"}, [45293, 45294]),
        (["45293", "7"], {}, [45293, 7]),
        ([0.1, 2.0], {"time_scale": 10}, [1, 20]),
    ],
)
def test_read_graph_converts_times_exactly(values, options, expected):
    assert read_times(values, **options) == expected


@pytest.mark.parametrize("kind", ["arrow", "pandas", "parquet"])
def test_read_graph_keeps_the_nanoseconds_of_a_zoned_timestamp(tmp_path, kind):
    pytest.importorskip("duckdb", "2")
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pa.table({"a": [0], "b": [1], "time": pa.array([1], pa.timestamp("ns", "+01:00"))})
    if kind == "parquet":
        parquet.write_table(table, tmp_path / "edges.parquet")
        table = tmp_path / "edges.parquet"
    elif kind == "pandas":
        pytest.importorskip("pandas")
        table = table.to_pandas()
    assert gf.read_graph(table, times="time", time_unit="ns").get_edge_times().tolist() == [1]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["01/01/2024", "01/02/2024"], {}, "row 1 .* day or the month .* time_format"),
        (["25/01/2024", "26/01/2024", "01/25/2024"], {}, "row 2 "),
        (["45293", "45294"], {}, "row 0 .* time_format='excel'.* time_format='number'"),
        (["45293.5"], {}, "time_format='excel'"),
        (["20240102", "20231225"], {}, "time_format='%Y%m%d'"),
        (["1.70675E+12"], {}, "rounded"),
        (["2024-03-31 00:30:00 GMT", "2024-03-31 02:30:00 BST"], {}, "row 1 .* abbreviation"),
        (["25/12/24"], {"time_format": "%d/%m/%Y"}, "%y instead of %Y"),
        (["2024-01-01"], {"time_scale": 1000}, "time_scale is for numbers"),
        (["01/02/24"], {}, "time_format"),
        (["2024-01-01", "infinity"], {}, "row 1 "),
        (["2024-02-30"], {}, "row 0 "),
        (["2024-01-01", None], {}, "row 1 .* is missing"),
        (["1", "2024-01-01"], {}, "row 1 .* expected a number"),
        (["2024-01-01 00:00:00.5"], {"time_unit": "s"}, "time_unit"),
        (["2024-01-01 00:00:00.000000001"], {}, "time_unit='ns'"),
        (np.array([1], "datetime64[ns]"), {}, "time_unit"),
        ([1.0, 1.5], {}, "row 1 .* time_scale"),
        (np.float32([1.7e9]), {}, "rounded"),
        ([2**62], {"time_scale": 10}, "int64"),
        (["1"], {"time_format": "%Q"}, "%Q"),
        ([1], {"time_unit": "days"}, "time_unit is"),
    ],
)
def test_read_graph_rejects_ambiguous_or_lossy_times(values, options, message):
    with pytest.raises(gf.BadValueError, match=message):
        read_times(values, **options)


def test_read_graph_takes_the_order_of_day_and_month_from_the_whole_column(tmp_path):
    def read_parts(*dates):
        for index, date in enumerate(dates):
            (tmp_path / f"{index}.csv").write_text(f"src,dst,time\n1,2,{date}\n")
        times = gf.read_graph(tmp_path, times="time", time_unit="s").get_edge_times()
        return (times // 86_400).tolist()

    assert read_parts("1970-01-01", "01/02/1970", "13/01/1970") == [0, 31, 12]
    assert read_parts("1970-01-01", "01/02/1970", "01/13/1970") == [0, 1, 12]
    with pytest.raises(gf.BadValueError, match="line 2 of .*1.csv.* time_format"):
        read_parts("01/01/1970", "01/02/1970", "03/04/1970")
    with pytest.raises(gf.BadValueError, match="line 2 of .*2.csv.* time_format"):
        read_parts("13/01/1970", "01/02/1970", "01/13/1970")
