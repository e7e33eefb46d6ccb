import bz2
import gzip
import lzma
import random

import pyarrow as pa
import pytest

from dlsm.engine.errors import DlsmError
from dlsm.engine.io.readers import text_blocks
from tests.support.edge_sets import get_edge_set

NAMES = [("Ann", "Bob"), ("Bob", "Zoë"), ("Zoë", "Ann"), ("Cy", "Bob")]
NUMBERS = [("1", "2"), ("2", "30"), ("30", "1"), ("4", "2")]

DIALECTS = {
    "tabs": ("", "{0}\t{1}\n"),
    "commas": ("", "{0},{1}\n"),
    "comma and space": ("source, target\n", "{0}, {1}\n"),
    "pipes": ("src|dst\n", "{0}|{1}\n"),
    "runs of spaces": ("% asym\n% 4 4 4\n", "  {0}   {1} \n"),
    "mark and crlf": ("\ufeffsource,target\r\n", "{0},{1}\r\n"),
    "mark without header": ("\ufeff", "{0},{1}\n"),
    "bare cr": ("from,to\r", "{0},{1}\r"),
    "semicolons and decimal commas": ("SOURCE;TARGET;WEIGHT\n", "{0};{1};0,5\n"),
    "the same without header": ("", "{0};{1};0,5\n"),
    "excel hint": ("sep=;\nSource;Target\n", "{0};{1}\n"),
    "blank rows": ("\nsource,target\n,\n", "{0},{1}\n\n , \n"),
    "title": ("Who follows whom\n\nsource,target\n", "{0},{1}\n"),
    "padded title": ("Who follows whom,,\nsource,target,w\n", "{0},{1},1\n"),
    "title with a comma": ("Friends, 2024\nsource,target\n", "{0},{1}\n"),
    "title without header": ("Who follows whom\n", "{0}\t{1}\n"),
    "title over spaces": ("Who follows whom here\n", "{0} {1}\n"),
    "title over comments": ("Edges\n# made by hand\n", "{0}\t{1}\n"),
    "snap": ("# Directed graph\n# FromNodeId\tToNodeId\n", "{0}\t{1}\n"),
    "commented header": ("# target,source\n", "{1},{0}\n"),
    "tight comment": ("#source\ttarget\n", "{0}\t{1}\n"),
    "comments between": ("", "{0} {1}\n# a note\n#x\n"),
    "neo4j": (":END_ID(P),:TYPE,who:START_ID(P)\n", "{1},KNOWS,{0}\n"),
    "quoted": ('"from","to"\n', '"{0}","{1}"\n'),
    "quoted between spaces": ('"from" "to"\n', '"{0}" "{1}"\n'),
    "data frame index": (",u,v\n", "9,{0},{1}\n"),
    "edge numbers": ("id,user,friend\n", "9,{0},{1}\n"),
    "times called start and end": ("u,v,start,end\n", "{0},{1},5,6\n"),
    "unusual header": ("boss,worker\n", "{0},{1}\n"),
    "header shaped like the ids": ("Manager,Report\n", "{0},{1}\n"),
    "numbered header": ("node_1,node_2\n", "{0},{1}\n"),
    "repeated header": ("", "source,target\n{0},{1}\n"),
    "networkx": ("", "{0} {1} {{'weight': 1, 'a': 2}}\n{0} {1} {{}}\n"),
    "double colons": ("", "{0}::{1}::4::1700000000\n"),
    "arrows": ("", "{0} -> {1}\n"),
    "tight arrows": ("", "{0}->{1}\n"),
    "reverse arrows": ("", "{1} <- {0}\n"),
    "tail and head": ("tail,head\n", "{0},{1}\n"),
    "head and tail": ("head,relation,tail\n", "{0},cites,{1}\n"),
    "child and parent": ("child,parent\n", "{0},{1}\n"),
    "time first": ("timestamp,user_id,other_id\n", "1700000000,{0},{1}\n"),
    "trailing delimiter": ("source,target\n", "{0},{1},\n"),
    "line break in another column": ("source,target,note\n", '{0},{1},"a,b\nc,d"\n'),
}


@pytest.mark.parametrize("pairs", [NAMES, NUMBERS], ids=["names", "numbers"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_graph(write_file, load_graph, dialect, pairs):
    preamble, row = DIALECTS[dialect]
    graph = load_graph(write_file(preamble + "".join(row.format(*pair) for pair in pairs)))
    assert get_edge_set(graph) == set(pairs)
    assert load_graph(graph, weight=False, time=False).fingerprint == load_graph(pairs[::-1]).fingerprint


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_are_read_and_truncated_ones_rejected(write_file, load_graph, suffix, compress):
    data = compress("".join(f"{i},{i + 1}\n" for i in range(3000)).encode())
    assert load_graph(write_file(data, f"complete.csv.{suffix}")).edge_count == 3000
    with pytest.raises(DlsmError, match="complete"):
        load_graph(write_file(data[: len(data) // 2], f"cut.csv.{suffix}"))


def test_ids_stay_as_written(write_file, load_graph):
    ids = ["nan", "NA", "007", "7", "1e3", "9007199254740993", "18446744073709551615", "Zoë", "#tag", "##ing", "%"]
    ids += ["a, b", "New York", '"Weird Al" Yankovic', '5"', "x" * 10_000]
    pairs = list(zip(ids, ids[1:] + ids[:1], strict=True))
    assert get_edge_set(load_graph(write_file("".join(f"{a}\t{b}\n" for a, b in pairs)))) == set(pairs)


def test_quotes_keep_commas_quotes_and_spaces(write_file, load_graph):
    graph = load_graph(write_file('source,target\n"a, b"," a"\n"say ""hi""",a\n'))
    assert get_edge_set(graph) == {("a, b", " a"), ('say "hi"', "a")}


def test_tabs_and_spaces_may_mix_between_numbers(write_file, load_graph):
    assert get_edge_set(load_graph(write_file("% asym\n1 2\t1 99\n2 3\t1 98\n"))) == {("1", "2"), ("2", "3")}


def test_a_first_row_whose_ids_recur_is_an_edge(write_file, load_graph, monkeypatch, caplog):
    monkeypatch.setattr(text_blocks, "BLOCK_SIZE", 4096)
    graph = load_graph(write_file("root,hub\n" + "".join(f"{i},{i + 1}\n" for i in range(2000)) + "5,hub\n"))
    assert ("root", "hub") in get_edge_set(graph)
    assert not caplog.text


def test_an_ambiguous_first_row_is_reported(write_file, load_graph, caplog):
    path = write_file("boss,worker\nann,bob\nbob,cy\ncy,ann\n")
    assert load_graph(path).edge_count == 4
    assert "line 1: reading 'boss, worker' as an edge" in caplog.text
    assert get_edge_set(load_graph(path, source="Worker", target="boss")) == {
        ("bob", "ann"),
        ("cy", "bob"),
        ("ann", "cy"),
    }
    assert load_graph(write_file("boss,worker\n1,2\n")).edge_count == 1
    assert "as a header" in caplog.text


def test_an_isolated_first_row_is_a_header_only_where_isolated_edges_are_rare(write_file, load_graph, caplog):
    names = [first + second for first in "bcdfghjklm" for second in "aeiouy"]
    ring = "".join(f"{name},{names[index - 1]}\n" for index, name in enumerate(names))
    assert load_graph(write_file("boss,worker\n" + ring)).edge_count == 60
    assert "line 1: reading 'boss, worker' as a header" in caplog.text
    assert load_graph(write_file("boss,worker\n" + ring + "ann,bob\ncyd,dot\n")).edge_count == 63


def test_columns_by_number_and_what_is_ignored(write_file, load_graph, caplog):
    assert get_edge_set(load_graph(write_file("a knows b\nb likes c\n"), source="1", target="3")) == {
        ("a", "b"),
        ("b", "c"),
    }
    assert "ignoring column 2" in caplog.text
    load_graph(write_file("source,target,kind,note\na,b,1,2\n"))
    assert "ignoring 'kind', 'note'" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "% sym unweighted\n1 2\n2 1\n2 3\n",
        "# Undirected graph: x\n1\t2\n3\t2\n",
        "Source,Target,Type\n1,2,Undirected\n2,3,Undirected\n",
    ],
)
def test_a_file_that_says_undirected_is_treated_so(write_file, load_graph, text):
    graph = load_graph(write_file(text))
    assert (graph.undirected, graph.edge_count, len(get_edge_set(graph))) == (True, 2, 4)
    assert graph.in_edges is graph.out_edges


def test_undirected_rows_among_directed_ones_run_both_ways(write_file, load_graph):
    graph = load_graph(write_file("Source,Target,Type\na,b,Undirected\nb,c,Directed\n"))
    assert not graph.undirected
    assert get_edge_set(graph) == {("a", "b"), ("b", "a"), ("b", "c")}


def test_the_sides_of_a_bipartite_konect_file_stay_distinct(write_file, load_graph):
    assert get_edge_set(load_graph(write_file("% bip unweighted\n1 1\n"), bipartite=False)) == {("left:1", "right:1")}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "holds no edges"),
        ("source,target\n", {}, "holds no edges"),
        ("\t\t", {}, "holds no edges"),
        ("# nothing\n", {}, "holds no edges"),
        ("1 1\n", {}, "only self-loops"),
        ("1\n2\n3\n", {}, "has 1 column"),
        ("1\t2\n\n3\n4\t5\n", {}, "line 3: '3' has 1 field"),
        ("7\n1\t2\n4\t5\n", {}, "line 1: '7' has 1 field"),
        ("a b\nb c\nNew York c\n", {}, "line 3: 'New York c' has 3 field"),
        ("source,target\na,b\nb,\n", {}, "line 3: the target is empty"),
        ('source,target\na,b\n"b,c\nc,d\n', {}, "line 3: a quote"),
        ("a,b\nb,Zoë\n".encode("latin-1"), {}, "not utf-8 text.*`encoding`"),
        ("a,b\n".encode("utf-16"), {}, "`encoding`"),
        ("source,target\na,b\n", {"source": "who"}, "no column for `source='who'`.*'source', 'target'"),
        ("1,2\n", {"target": "3"}, "no column for `target='3'`"),
        ("1,2\n", {"source": "1", "target": "1"}, "same column"),
        ("who,target,weight\n1,2,3\n", {}, "no source column"),
    ],
)
def test_bad_files_are_rejected_and_leave_nothing(write_file, load_graph, tmp_path, content, options, message):
    with pytest.raises(DlsmError, match=message):
        load_graph(write_file(content), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["edges.txt"]


def test_line_numbers_hold_across_blocks(write_file, load_graph, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_SIZE", 256)
    rows = "".join(f'{i},{i + 1},"two\nlines"\n' for i in range(1000))
    assert load_graph(write_file("source,target,note\n" + rows)).edge_count == 1000
    with pytest.raises(DlsmError, match="line 2002: the source is empty"):
        load_graph(write_file("source,target,note\n" + rows + ",5,x\n"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_encoding_option_decodes_the_file(write_file, load_graph, encoding):
    text = "source,target\n" + "".join(f"{source},{target}\n" for source, target in NAMES)
    assert get_edge_set(load_graph(write_file(text.encode(encoding)), encoding=encoding)) == set(NAMES)


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_unknown_encoding_is_named(write_file, load_graph, encoding):
    with pytest.raises(DlsmError, match=f"`encoding='{encoding}'`"):
        load_graph(write_file("1 2\n"), encoding=encoding)


@pytest.mark.parametrize("delimiter", ["\t", ",", " "])
def test_arrow_and_the_row_parser_agree(delimiter):
    parser = text_blocks.BlockParser("edges", delimiter, 2)
    rng = random.Random(0)
    compared_count = 0
    for _ in range(1000):
        text = delimiter.join("".join(rng.choices('aab"" #,\t', k=rng.randint(1, 4))) for _ in range(2)) + "\n"
        if columns := parser.parse_with_arrow(text, [0, 1], 1):
            assert columns == parser.parse_by_row(text_blocks.TextBlock(1, text), [0, 1])[1], repr(text)
            compared_count += 1
    assert compared_count > 20
