"""Edge lists as people save them. Each gives the clean file's edges, or an error with its place."""

import gzip
import json
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gensim.models import KeyedVectors
from harness import BUILD, run_gradbus

CLEAN = "ann bob 1.5\nbob cy 2\ncy ann 1\n"
PLAIN = "ann bob 1\nbob cy 1\ncy ann 1\n"
NUMBERED = "0 1 1\n1 2 1\n"
CSV = "source,target,weight\r\nann,bob,1.5\r\n"


def read(folder, content, *flags):
    path = folder / "edges.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    command = [BUILD / "tests/support/read_edges", path, *flags]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


FORMS = {
    "clean": (CLEAN, CLEAN),
    "default weight": ("ann bob 1.5\n\nbob cy 2\ncy ann", CLEAN),
    "padding": ("  ann   bob  1.5 \r\nbob\tcy 2\rcy ann\t1\n", CLEAN),
    "mostly tabs": ("ann\tbob\t1.5\nbob\tcy\t2\ncy ann\n", CLEAN),
    "commas": ("ann, bob, 1.5\nbob,cy,2e0,\ncy,ann,\n,,\n", CLEAN),
    "semicolons": ("sep=;\nann;bob;1,5\nbob;cy;2\ncy;ann;1\n", CLEAN),
    "decimal commas after blanks": ("ann bob 1,5\nbob cy 2,0\ncy ann 1,0\n", CLEAN),
    "quotes": ('"ann","bob","1.5"\n"bob","cy",2\ncy,"ann",1\n', CLEAN),
    "comments": ('# a "graph\n% sym\nann bob 1.5 # close\n#ann cy 9\nbob cy 2\ncy ann\n', CLEAN),
    "fenced": (f"```\n{CLEAN}```\n", CLEAN),
    "title": ("Who knows whom\n\n" + CLEAN, CLEAN),
    "title and header": ("Friends,,\n\nwho,whom,times\n" + CLEAN.replace(" ", ","), CLEAN),
    "title as wide as the header": ("My graph\nsource target\nann bob\nbob cy\ncy ann\n", PLAIN),
    "title with a number": ("Network 2020\n0 1\n1 2\n", NUMBERED),
    "edge ids before u and v": ("id,u,v\n7,0,1\n8,1,2\n", NUMBERED),
    "edge ids before twins": ("edge,node1,node2\n7,0,1\n8,1,2\n", NUMBERED),
    "columns by name": (
        "Weight,Type,Target,Source\n1.5,x,bob,ann\n2,x,cy,bob\n1,x,ann,cy\n",
        CLEAN,
    ),
    "pandas index": (",a,b,n\n0,ann,bob,1.5\n1,bob,cy,2\n2,cy,ann,1\n", CLEAN),
    "joined files": (
        f"\ufeff{CSV}\ufeffsource,target,weight\r\nbob,cy,2\r\n\ufeffcy,ann\r\n",
        CLEAN,
    ),
    "utf-16": (CLEAN.replace(" ", "\t").encode("utf-16"), CLEAN),
    "gzip": (gzip.compress(CLEAN.encode()), CLEAN),
    "networkx": (
        "ann bob {'weight': 1.5}\nbob cy {'x': 'a b', 'weight': np.float64(2.0)}\ncy ann {}\n",
        CLEAN,
    ),
    "known header": ("From To\nann bob\nbob cy\ncy ann\n", PLAIN),
    "numbered header": ("node_1,node_2\nann,bob\nbob,cy\ncy,ann\n", PLAIN),
    "time is no weight": ("src,dst,timestamp\nann,bob,17\nbob,cy,18\ncy,ann,19\n", PLAIN),
    "words over numbers": ("blogger,reader\n0,1\n1,2\n", NUMBERED),
    "snap": ("# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n0\t1\n1\t2\n", NUMBERED),
    "matrix market": ("%%MatrixMarket matrix coordinate\n3 3 2\n0 1\n1 2\n", NUMBERED),
    "no header": ("node1 node2\nnode3 node4\n", "node1 node2 1\nnode3 node4 1\n"),
    "usual names with a weight": ("a b 1\nu v 2\n", "a b 1\nu v 2\n"),
    "words that recur": ("from to\nto be\n", "from to 1\nto be 1\n"),
    "spaces in names": ("red fox\tden\t1\nden\tred fox\n", "red_fox den 1\nden red_fox 1\n"),
    "quoted blanks": ('"red fox" "a\nb" 2\n"" ""\nx y\ny z\n', "red_fox a_b 2\nx y 1\ny z 1\n"),
    "hashtags": ("#a #b\n# note\n#b c\n", "#a #b 1\n#b c 1\n"),
    "odd names": ("NA null\n007 7\n東京 a,b\n", "NA null 1\n007 7 1\n東京 a,b 1\n"),
    "ratings with times": ("1::7::5::978300000\n2::7::3::978300100\n", "1 7 5\n2 7 3\n"),
    "seconds": ("0 1 1700000000\n1 2 1700000500\n", NUMBERED),
    "milliseconds under any name": ("a,b,when\n0,1,1700000000000\n1,2,1700000000500\n", NUMBERED),
    "years": ("0 1 1999\n1 2 2004\n", NUMBERED),
    "dates": ("0,1,2020-01-31\n1,2,2020-02-01\n", NUMBERED),
    "times before weights": ("0 1 1700000000 2\n1 2 1700000500 3\n", "0 1 2\n1 2 3\n"),
    "triples": ("ann\tlikes\tbob\nbob\tknows\tcy\ncy\tlikes\tann\n", PLAIN),
    "named triples": ("e1,relation,e2\nann,likes,bob\nbob,knows,cy\ncy,likes,ann\n", PLAIN),
    "numbered triples": ("h,r,t\n0,7,1\n1,7,2\n", NUMBERED),
    "small times by their name": ("a,b,sent_at\n0,1,5\n1,2,6\n", NUMBERED),
    "subject and object": ("subject predicate object\nann is bob\nbob is cy\ncy is ann\n", PLAIN),
    "a named column of words": ("from,to,how\nann,bob,x\nbob,cy,y\ncy,ann,x\n", PLAIN),
    "ids as floats": ("from,to\n0,1.0\n1,2.0\n", NUMBERED),
    "ids as R writes them": ("1e+05 7\n7 100000\n", "100000 7 1\n7 100000 1\n"),
    "write.table": ('"a" "b"\n"1" "ann" "bob"\n"2" "bob" "cy"\n"3" "cy" "ann"\n', PLAIN),
    "pandas without names": ("0,1\nann,bob\nbob,cy\ncy,ann\n", PLAIN),
    "pandas with an index": (",0,1\n0,0,1\n1,1,2\n", NUMBERED),
    "one kind of id": ("user_id,friend_id\n0,1\n1,2\n", NUMBERED),
    "accents and spaces": ("é\ta b\na\u00a0b\te\u0301\u200b\n", "é a_b 1\na_b é 1\n"),
    "long name": ("x" * 300 + " b 2\nb c\n\n", "x" * 300 + " b 2\nb c 1\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_list_gives_its_edges(tmp_path, form):
    content, edges = FORMS[form]
    done = read(tmp_path, content)
    assert (done.returncode, done.stdout) == (0, edges), done.stderr


def test_rows_and_comments_may_cross_the_blocks_of_a_long_file(tmp_path):
    edges = [f"n{i} m{i % 977} {i % 7}" for i in range(120_000)]
    done = read(tmp_path, "".join(f"{edge}\r\n# comment\r\n" for edge in edges) + "a b -1")
    assert done.stdout.splitlines()[:119_000] == edges[:119_000]
    assert "line 240001, column 3" in done.stderr


@pytest.mark.parametrize(
    ("content", "weight", "edges"),
    [
        ("a b 2 1700000000\n", "3", "a b 2\n"),
        ("a b likes\nb c knows\n", "none", "a b 1\nb c 1\n"),
        ("from,to,km,Calls\na,b,2,3\n", "calls", "a b 3\n"),
    ],
)
def test_the_weights_can_be_chosen(tmp_path, content, weight, edges):
    assert read(tmp_path, content, "--weight", weight).stdout == edges
    assert "no column 'size'" in read(tmp_path, content, "--weight", "size").stderr


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("x" * 300 + " b 2\nb c\n\nc d -1\n", "line 4, column 3: the weight -1 is negative"),
        ("a b 1\nb c heavy\n", "line 2, column 3: the weight 'heavy'"),
        ("a b heavy\nb c 1\n", "line 1, column 3: the weight 'heavy'"),
        ("a b 1\nb c NaN\n", "line 2, column 3: the weight 'NaN'"),
        ("a b 1\nb c inf\n", "line 2, column 3: the weight 'inf'"),
        ("a b 1\nb c 1e39\n", "line 2, column 3: the weight 1e+39 is too large"),
        ("a;b;1.234\n", "line 1, column 3: the weight '1.234' could have a decimal mark"),
        ("a b\nb\nb c\n", "line 2, column 2: a node is missing"),
        ("a,b\n,c\n", "line 2, column 1: a node is missing"),
        ("a b 1\nred fox den 1\n", "line 2, column 4: the row has 4 cells"),
        ("a b 1 17\n", "--weight 3"),
        ("red fox\tden\nred_fox\tden\n", "line 2, column 1: 'red_fox' and an earlier node"),
        ('a,b\nb,"c\n', "line 2, column 2: the quote"),
        (b"a b\nb caf\xe9\n", "line 2, column 2: this is not UTF-8"),
        ("a b\n".encode("utf-16-le"), "line 1, column 1: a NUL byte"),
        ("source,weight\na,1\n", "line 1, column 2 (weight): the header has weights"),
        ("userId,movieId\n1,2\n2,3\n", "line 3, column 1 (userId): '2' is both a userId and a"),
        ("%%MatrixMarket matrix coordinate\n2 3 2\n1 3\n2 1\n", "'1' is both a row and a column"),
        ("% bip unweighted\n1 1\n", "--ids apart"),
        ("Customer ID,Shop ID\n1,1\n", "--ids apart"),
        ("a eats b\nc eats d\n", "--target 3"),
        (",a,b,c\na,0,1,0\nb,1,0,1\nc,0,1,0\n", "adjacency matrix"),
        ("graph [\n node [\n id 0\n ]\n]\n", "GML"),
        ("*Vertices 2\n1 a\n2 b\n*Edges\n1 2\n", "Pajek"),
        ("# nothing\n\n", "has no edges"),
        ("source,target\n", "has no edges"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, content, complaint):
    done = read(tmp_path, content)
    assert done.returncode == 1 and "edges.txt" in done.stderr and complaint in done.stderr


@pytest.mark.parametrize(
    ("content", "flags", "edges"),
    [
        ("user,film\n1,1\n", "--ids apart", "user:1 film:1 1\n"),
        ("1 1\n", "--ids apart", "source:1 target:1 1\n"),
        ("user,film\n1,1\n", "--ids shared", "1 1 1\n"),
        ("a eats b\nc eats d\n", "--target 3", "a b 1\nc d 1\n"),
        ("n,p,q,r\n7,a,b,c\n", "--source r --target p --header yes", "c a 1\n"),
        ("0,5,7\n1,5,7\n2,5,7\n3,5,7\n", "--source 2 --target 3", "5 7 1\n" * 4),
        ("X,V1,V2\n" + "".join(f"{row + 1},5,7\n" for row in range(11)), "", "5 7 1\n" * 11),
        ("a b 1999\n", "--weight 3", "a b 1999\n"),
        ("Ann STRAßE\n", "--ignore-case", "ann strasse 1\n"),
        ("a b NA\nb\nb c 2\n", "--missing NA --max-bad-rows 1", "a b 1\nb c 2\n"),
        ("a=>b=>2\n", "--separator =>", "a b 2\n"),
        (b"a caf\xe9\n", "--encoding latin1", "a café 1\n"),
        ("Friends\nto,from\n" + "b,a\n# c\n" * 9, "--parts 17", "a b 1\n" * 9),
    ],
)
def test_flags_settle_how_a_list_is_read(tmp_path, content, flags, edges):
    done = read(tmp_path, content, *flags.split())
    assert done.stdout == edges, done.stderr


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("0 1 1700000000\n", "column 3 holds times"),
        ("1::2::5::978300000\n2::1::3::978300100\n", "--ids apart"),
        ("student,school\n1,2\n2,3\n", "--ids apart"),
        ("0,5,7\n1,7,9\n2,9,5\n3,5,9\n", "pass --source 2 --target 3"),
        ("a b\n#c d\n", "line 2: skipped as a comment"),
    ],
)
def test_a_guess_is_pointed_out(tmp_path, content, note):
    done = read(tmp_path, content)
    assert done.returncode == 0 and note in done.stderr


def test_the_parts_of_a_list_are_read_alike(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/part-0").write_text("a,b,5\n")
    (tmp_path / "parts/part-1").write_text("b,c,2000\n")
    assert read(tmp_path, "x y\n", tmp_path / "parts").stdout.endswith("b c 2000\n")


def test_json_lines_hold_edges_too(tmp_path):
    rows = [{"at": 1700000000, "dst": 1.0, "src": 0}, {"at": 1700000009, "dst": 2.0, "src": 1}]
    assert read(tmp_path, "\n".join(map(json.dumps, rows))).stdout == NUMBERED
    rows = [{"x": "0", "how": "is", "y": "1"}, {"x": "1", "how": "is", "y": "2"}]
    assert read(tmp_path, "\n".join(map(json.dumps, rows))).stdout == NUMBERED


def test_parquet_holds_edges_too(tmp_path):
    columns = {"dst": ["b", "c"], "src": ["a", "b"], "w": [None, 2.5], "kind": ["x", "y"]}
    pq.write_to_dataset(pa.table(columns), tmp_path / "t", partition_cols=["kind"])
    assert read(tmp_path, "x y\n", tmp_path / "t").stdout == "x y 1\na b 1\nb c 2.5\n"


def test_the_roles_are_shown_and_names_that_differ_by_case_are_pointed_out(tmp_path):
    command = ["train", "line", "-", "-o", tmp_path / "m.bin", "--epochs", 1, "--json"]
    done = run_gradbus(*command, input="to,from,\x1b[2J\nParis,Rome,x\nRome,paris,y\n")
    assert "'Paris' and 'paris' differ only in letter case" in done.stderr
    assert "ignored: ?[2J" in done.stderr
    columns = json.loads(done.stdout)["input"]["columns"]
    assert [column["role"] for column in columns] == ["target", "source", "ignored"]


@pytest.mark.parametrize("model", ["m.bin", "m.txt"])
def test_gensim_loads_any_names(tmp_path, model):
    edges = tmp_path / "edges.tsv"
    edges.write_text(f'from\tto\nred fox\tden\n"a\tb"\t{"x" * 300}\nno\u00a0break\t"two\nlines"\n')
    done = run_gradbus("train", "line", edges, "-o", tmp_path / model, "--shards", 1, "--epochs", 1)
    assert "(separated by tabs, a header in line 1)\n  source: from\n  target: to\n" in done.stderr
    vectors = KeyedVectors.load_word2vec_format(tmp_path / model, binary=model == "m.bin")
    names = {"red_fox", "den", "a_b", "x" * 300, "no_break", "two_lines"}
    assert set(vectors.index_to_key) == names


def test_a_doubtful_first_row_is_pointed_out(tmp_path):
    command = ["train", "line", "-", "-o", tmp_path / "m.bin", "--epochs", 1, "--shards", 1]
    text = "who,whom\nann,bob\n"
    assert "line 1: taken for an edge" in run_gradbus(*command, input=text).stderr
    assert "between 2 nodes" in run_gradbus(*command, "--header", "yes", input=text).stderr


def test_a_list_whose_weights_are_all_zero_is_refused(tmp_path):
    done = run_gradbus("train", "line", "-", "-o", tmp_path / "m.bin", input="a b 0\n", check=False)
    assert done.returncode == 1 and "every edge has the weight 0" in done.stderr
