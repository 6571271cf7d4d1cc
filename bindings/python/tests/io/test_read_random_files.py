"""`read_graph` on random combinations of the ways in which a text file is irregular."""

import random

import graphfeed as gf
import pytest
from support.edge_files import list_edges, write_file

pytest.importorskip("duckdb")

IDS = [[1, 20, 3000, 2**44], ["ann", "bob", "007", "NA", "c#", "Li, Wei", 'the "x"', "user"]]


def generate_file(generator, row_count):
    """Return the lines, the edges, and the index of each edge's line."""
    separator = generator.choice([",", "\t", ";", "|", "::", " "])
    ids, quotes_all = generator.choice(IDS), generator.random() < 0.2
    filler_probability = generator.choice([0, 2 / row_count, 0.2])

    def format_row(*values):
        fields = [
            '"' + text.replace('"', '""') + '"' if quotes_all or set(text) & set(', "\n') else text
            for text in map(str, values)
        ]
        is_padded = separator == " " and generator.random() < filler_probability
        return (generator.choice(["  ", "\t", " \t "]) if is_padded else separator).join(fields)

    header = format_row("user", "item", "weight", "note")
    fillers = ["", "  ", "# a, b, c, d, e", '% 5" disk, "x', "#note", separator * 3, header]
    titles = generator.choice([[], ["Report", ""], ['# "open'], ["", "% a", "% b"]])
    lines, edges, line_indices = [*titles, header], [], []
    for _ in range(row_count):
        if generator.random() < filler_probability:
            lines.append(generator.choice(fillers))
        edges.append((generator.choice(ids), generator.choice(ids), generator.randrange(1, 99) / 4))
        line_indices.append(len(lines))
        has_line_break = generator.random() < filler_probability / 2
        lines += format_row(*edges[-1], "x\n\ny" if has_line_break else "z").split("\n")
    return lines, edges, line_indices, format_row


def check_random_file(directory, seed, row_count):
    generator = random.Random(seed)
    lines, edges, line_indices, format_row = generate_file(generator, row_count)
    endings = generator.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])

    def read_lines():
        contents = "".join(line + generator.choice(endings) for line in lines)
        return gf.read_graph(write_file(directory, contents), weights="weight")

    assert list_edges(read_lines()) == edges
    index = generator.choice(line_indices[1:])
    values = generator.choice([[1, 20], [1, 20, "abc", "z"], [1, "", 2, "z"], [1, 20, 2, "z", 5]])
    lines.insert(index, format_row(*values))
    with pytest.raises(gf.BadValueError, match=f"line {index + 1} of"):
        read_lines()


@pytest.mark.parametrize("seed", range(20))
def test_read_graph_reads_a_random_file_and_locates_an_invalid_row(tmp_path, seed):
    check_random_file(tmp_path, seed, 40 if seed % 4 else 700)
