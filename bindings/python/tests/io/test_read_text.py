"""`read_graph` on text files as people save them."""

import bz2
import gzip
import lzma

import graphfeed as gf
import pytest
from support.edge_files import list_edges, read_text, write_file

pytest.importorskip("duckdb")

CLEAN = "a,b,weight\n1,20,0.5\n20,3000,2\n3000,1,1250.5\n"
EDGES = [(1, 20, 0.5), (20, 3000, 2), (3000, 1, 1250.5)]
EQUIVALENT_FILES = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "double colons": CLEAN.replace(",", "::"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": "   a    b weight\n   1   20    0.5\n  20\t3000      2 \n3000    1 1250.5\n",
    "decimal commas": "a;b;weight\n1;20;0,5\n20;3000;2\n3000;1;1.250,5\n",
    "thousands": 'a,b,weight\n1,20,0.5\n20,"3,000",2\n"3,000",1,"1,250.5"\n',
    "float IDs": "a,b,weight\n1.0,20,0.5\n2.000e+01,3e+03,2\n3000.0,1,1250.5\n",
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRCRLF": CLEAN.replace("\n", "\r\r\n"),
    "quotes after spaces": 'a,b,weight\n1,   "20",0.5\n20,  "3000",2\n3000,1,1250.5\n',
    "mixed line endings": CLEAN.replace("\n", "\r\n", 2),
    "padding": CLEAN.replace(",", " , "),
    "quotes": '"a","b","weight"\n"1","20","0.5"\n"20","3000","2"\n"3000","1","1250.5"',
    "comments": '# "a, b\n%% c\n' + CLEAN.replace("\n20,", "\n# 4,5,6\n#note\n20,") + "# end\n",
    "titles": "Edges from a to b\nExported,,\n\n" + CLEAN,
    "multi-line title": '"Edges\nof 2024",,\n' + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("\n20,", "\na,b,weight\n20,"),
    "concatenated": "\ufeff" + CLEAN.replace("\n20,", "\n\ufeffa,b,weight\n20,"),
    "header in a comment": "# " + CLEAN,
    "row index": ",a,b,weight\n0,1,20,0.5\n1,20,3000,2\n2,3000,1,1250.5\n",
    "endpoints by name": "id,Target,WEIGHT,Source\n0,20,0.5,1\n1,3000,2,20\n2,1,1250.5,3000\n",
    "multi-line field": 'a,b,weight,note\n1,20,0.5,"x\n# y\nz"\n20,3000,2,\n# z\n3000,1,1250.5,\n',
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_read_graph_gives_the_same_graph_for_each_form(tmp_path, name):
    assert read_text(tmp_path, EQUIVALENT_FILES[name], weights="Weight") == EDGES


@pytest.mark.parametrize(
    ("contents", "options", "expected"),
    [
        ("1 2\n", {}, [(1, 2)]),
        ("My graph of 2024\n1,2\n", {}, [(1, 2)]),
        ("007,7\nNA,7\n", {}, [("007", "7"), ("NA", "7")]),
        ("0,1\n0,1\n5,6\n0,1\n", {"header": True}, [(0, 1), (5, 6), (0, 1)]),
        ("0,1\n5,6\n", {"header": False}, [(0, 1), (5, 6)]),
        ("0,1\n1,2\n2,0\n", {}, [(0, 1), (1, 2), (2, 0)]),
        ("# SNAP\n0 1\n0 2\n", {}, [(0, 1), (0, 2)]),
        (",0,1\n0,5,6\n1,0,1\n,0,1\n0,7,8\n", {}, [(5, 6), (0, 1), (7, 8)]),
        (",0,1\n0,a,b\n", {}, [("a", "b")]),
        (",,0,1\n0,0,5,6\n", {}, [(5, 6)]),
        ("Title\n# FromNodeId ToNodeId\n0 1 \n0 2 \n", {}, [(0, 1), (0, 2)]),
        ('src dst\n"a  b"   c\n', {}, [("a  b", "c")]),
        ("1\x012\n", {}, [(1, 2)]),
        ("...1,a,b\n1,10,20\n", {}, [(10, 20)]),
        ("x,y,w\n1,10,20\n", {}, [(1, 10)]),
        ("src,dst\nNA,1\n", {}, [("NA", "1")]),
        ("src,dst\n\\N,a\n", {"string_ids": True}, [("\\N", "a")]),
        ('src,dst\n"a \\"x\\"",c\n', {"escape": "\\"}, [('a "x"', "c")]),
        ("# a,b\nsrc,dst\n# c\nd,e\n# f,g,h\n", {}, [("d", "e")]),
        ("# src,dst\nd,e\n", {}, [("d", "e")]),
        ('src,dst\n"a\n# b",c\nd,e\n', {}, [("a\n# b", "c"), ("d", "e")]),
        (
            'src,dst\na,b\n# x,y,z\n#"\n"c\n# d\n,\n#e",f\n',
            {},
            [("a", "b"), ("c\n# d\n,\n#e", "f")],
        ),
        ('src dst\na  b\nc "d\n  e  f"\n', {}, [("a", "b"), ("c", "d\n  e  f")]),
        ('src,dst\na,b\n# x\nc,"\\"\n# d"', {"escape": "\\"}, [("a", "b"), ("c", '"\n# d')]),
        ('src,dst,"x\ny"\na,b,\nsrc,dst,"x\ny"\nc,d,\n', {}, [("a", "b"), ("c", "d")]),
        ("# a\nd e\n# b\n", {"header": False}, [("d", "e")]),
        ('1 2 "1970-01-01 00:00:01" 5\n', {"times": 2}, [(1, 2, 10**6)]),
        ("1 2 1970-01-01 00:00:01 +0000\n", {"times": 2}, [(1, 2, 10**6)]),
        ("1,2\n", {"string_ids": True}, [("1", "2")]),
        ("1.5,1.0\n", {}, [("1.5", "1.0")]),
        (f"1,{2**64}\n", {}, [("1", str(2**64))]),
        ("a,b\nc,d\n", {"header": False}, [("a", "b"), ("c", "d")]),
        ("a,b\nc,d\n", {"header": True}, [("c", "d")]),
        ("a,b\nc,d\n", {"src": "B"}, [("d", "c")]),
        ("a,b,1\nc,d,2\n", {}, [("a", "b"), ("c", "d")]),
        ('src,dst\nC#,"Smith, J."\n', {}, [("C#", "Smith, J.")]),
        ("src\tdst\nAustin, TX\tBoston, MA\n", {}, [("Austin, TX", "Boston, MA")]),
        ("src,dst\n#a,b\n", {"comment": ""}, [("#a", "b")]),
        ("src,dst\n#a,b\nc,d\n", {"comment": "#"}, [("c", "d")]),
        ('src,dst\n"a" b,c\n', {"quote": ""}, [('"a" b', "c")]),
        ("9,9\n1->2\n", {"skip_rows": 1, "separator": "->"}, [(1, 2)]),
        ("src,dst\né,€\n".encode("cp1252"), {"encoding": "cp1252"}, [("é", "€")]),
        ("src,dst\né,€\n".encode("utf-16"), {"encoding": "utf-16"}, [("é", "€")]),
        ('src,"x""); DROP --"\n1,2\n', {"dst": 'x"); DROP --'}, [(1, 2)]),
        ("1;2;1,250\n", {"weights": 2, "decimal": ","}, [(1, 2, 1.25)]),
        ("1;2;1,250\n", {"weights": -1, "decimal": "."}, [(1, 2, 1250)]),
    ],
)
def test_read_graph_keeps_ids_and_follows_options(tmp_path, contents, options, expected):
    assert read_text(tmp_path, contents, **options) == expected


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("alice,bob\nbob,carol\n", {}, "line 1 .* header=True or header=False"),
        ("alice,bob,NA\ncarol,dave,3\neve,bob,4\n", {}, "header=True or header=False"),
        ("0,1\nalice,bob\nbob,carol\n", {}, "header=True or header=False"),
        ("a,b\nc,d\n1,2\n2,3\n3,4\n", {}, "line 2 .* skip_rows=1"),
        ("0,1\n0,633\n1,2\n", {}, "line 1 .* header=True or header=False"),
        ("0,1\n0,1\n1,2\n", {}, "line 1 .* header=True or header=False"),
        ("Title\n,0,1,\n,0,9,\n", {}, "line 2 .* header=True or header=False"),
        (",1,2\n0,5,6\n", {"src": 1, "dst": 2}, "header=True or header=False"),
        ("1;2;1.250\n2;3;7\n", {"weights": 2}, "line 1 .* decimal=','"),
        ("1,2,3\n#N/A,4,5\n", {}, "line 2 .* comment"),
        ('a,b,n\n1,2,"x\n\ny"\n3,4\n5,6,z\n7,8,z\n', {}, "line 5 .* fewer than"),
        ("src,dst\n% Arabica,Kyoto\na,b\n", {}, "line 2 .* comment='%'"),
        ("% Arabica,Kyoto\na,b\n", {"header": False}, "line 1 .* comment='%'"),
        ("src,dst\na,b\n# of things,z\n", {}, "line 3 .* comment='#'"),
        ("X,a,b\n1,10,20\n", {}, "pass src and dst"),
        ("1,2\n2,3\nTotal,2\n", {}, "line 3 .* 'Total'"),
        ("1,2 # note\n2,3\n", {"header": False}, "line 1 .* string_ids"),
        ("src,dst\na,\\N\n", {}, "line 2 .* missing value"),
        ("1 -> 2\n", {}, "line 1 .* punctuation"),
        ('"V1" "V2"\n"1" 10 20\n"2" 20 30\n', {}, "row names src=1 and dst=2"),
        ("0,1,2\n5,6,0.5\n", {}, "header=True or header=False"),
        ("".join(f"{index},2\n" for index in range(30)) + "3,\\N\n", {}, "line 31 .* string_ids"),
        ("1 2 {}\n2 3 {'a': 2}\n3 4 {'a': 2}\n", {}, "line 1 .* other rows have 4 fields"),
        ('{"src": 1, "dst": 2}\n', {}, "JSON"),
        ("a;b,c\nd;e,f\n", {}, "pass separator"),
        ("src,dst\n#a,b\n", {}, "line 2 .* comment='#' or comment=''"),
        ("id,a,b\n1,2,3\n", {}, "pass src and dst"),
        ("1;2;1,250\n", {"weights": 2}, "line 1 .* decimal=','"),
        ("1;2.000\n", {}, "line 1 .* decimal=','"),
        ("1,1.23457E+12\n", {}, "line 1 .* lost digits"),
        ("a,a,c\n1,2,3\n", {"src": "a"}, r"columns \[0, 1\]"),
        ("a,b\n1,2\n", {"weights": "w"}, r"weights is 'w'.*\['a', 'b'\]"),
        ("a,b\n1,2\n", {"dst": 2}, "dst is 2"),
        ("a,b\n1,2\n", {"src": 0, "dst": "A"}, "both"),
        ("1\n1,2\n2,3\n", {}, "line 1 "),
        ("1,\n1,2\n2,3\n", {}, "line 1 "),
        ('"a" "b"\n"1" 5 6\n"2" 6 7\n', {}, "line 1 "),
        ("1,2\n\n# c\n3,\n4,5\n", {}, "line 4 .* dst .* is missing"),
        ("1,2\n3, \n4,5\n", {}, "line 2 .* dst .* is missing"),
        ("1,2\n3,4,5\n6,7\n8,9\n", {}, "line 2 .* more than the 2 fields"),
        ("1 2 1\n3 4\n6 7 1\n8 9 1\n", {}, "line 2 .* fewer than the 3 fields"),
        ('1,2,a\n3,4,"b\n5,6,c\n', {}, "line 2 .* quote"),
        ('a,b,w,n\n1,2,1,"x\ny"\n3,4,abc,\n', {"weights": "w"}, "line 4 .* 'abc'"),
        ("1,2,1\n3,4,-1\n", {"weights": 2}, "line 2 .* not negative"),
        (b"src,dst\n\xe9,a\n", {}, "encoding"),
        ("1,2\n".encode("utf-16-le"), {}, "encoding"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "cannot read"),
        (gzip.compress(b"1,2\n" * 9000, 0).replace(b"1,2", b"1,3"), {}, "CRC"),
        (b"PK\x03\x04", {}, "archive"),
        (b"PAR1 truncated", {}, "cannot read"),
        ("", {}, "no rows"),
        ("src,dst\n", {}, "no edges"),
        ("1,2\n", {"separator": "\n"}, "separator is"),
    ],
)
def test_read_graph_names_the_cause_of_a_failure(tmp_path, monkeypatch, contents, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(gf.BadValueError, match=message):
        gf.read_graph(write_file(tmp_path, contents).name, **options)


@pytest.mark.parametrize(
    ("line", "message"), [("# comment", None), ("7", "fewer than"), ("7,", "is missing")]
)
def test_read_graph_handles_an_irregular_line_after_many_batches(
    tmp_path, monkeypatch, line, message
):
    monkeypatch.setattr("graphfeed._io.database.VALUES_PER_BATCH", 1)
    lines = [f"{index},{'x' * 100}{index % 7}" for index in range(90_000)]
    lines.insert(89_000, line)
    path = write_file(tmp_path, "\n".join(["src,dst", *lines]))
    if message:
        with pytest.raises(gf.BadValueError, match=f"line 89002 .*{message}"):
            gf.read_graph(path)
    else:
        assert [int(source) for source, _ in list_edges(gf.read_graph(path))] == list(range(90_000))


@pytest.mark.parametrize("codec", ["zstd", "gzip"])
def test_read_graph_rejects_a_truncated_stream(tmp_path, codec):
    text = "".join(f"{index + 2},{index + 3}\n" for index in range(30_000))
    contents = pytest.importorskip("pyarrow").compress(text.encode(), codec, asbytes=True)
    assert gf.read_graph(write_file(tmp_path, contents)).num_edges == 30_000
    for removed_count in (1, 100, 5000):
        with pytest.raises(gf.BadValueError, match="cannot read"):
            gf.read_graph(write_file(tmp_path, contents[:-removed_count]))


def test_read_graph_keeps_quoted_lines_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("graphfeed._io.text_source._CHUNK_LENGTH", 37)
    expected = [("a", "b")] + [(f"c{row}\n# x\n,\ny", f"d{row}") for row in range(600)]
    rows = "".join(f'"{src}",{dst}\n# comment\n' for src, dst in expected)
    assert read_text(tmp_path, "src,dst\n" + rows) == expected


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("comment", ["", "# note\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_read_graph_keeps_a_quoted_line_break(tmp_path, line_break, line_ending, comment, encoding):
    text = f'"a@b",c\n{comment}c,"d@@e"\n'.replace("\n", line_ending).replace("@", line_break)
    expected = [(f"a{line_break}b", "c"), ("c", f"d{2 * line_break}e")]
    assert read_text(tmp_path, text.encode(encoding), header=False, encoding=encoding) == expected
    with pytest.raises(gf.BadValueError, match=f"line {6 + bool(comment)} "):
        read_text(tmp_path, f"{text}f,".encode(encoding), header=False, encoding=encoding)


def test_read_graph_ignores_a_repeated_header_with_a_quoted_crlf(tmp_path):
    part = 'src,dst,"long\r\nnote"\r\na,b,c\r\n'
    assert read_text(tmp_path, part * 2) == [("a", "b")] * 2
