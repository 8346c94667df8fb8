"""CSV and TSV in the forms that people save them in, as the trainers see them."""

import csv
import gzip
import io
import json
import random
import subprocess

import pytest
from harness import BUILD, run_gradbus

NAMES = ["age", "town", "rate", "visits", "bought"]
ROWS = [
    [31, "Köln", 0.5, 1200, "yes"],
    [47, 'the "Old", new; town', -12.25, 3, "no"],
    [None, "two\nlines", 1234.5, 45000, "no"],
    [18, "", 0.125, 0, "yes"],
    [65, "Oslo", None, 7, "no"],
]
ROLES = ["numeric", "categorical", "numeric", "numeric", "label"]


def written(rows, header=NAMES, number=str, **dialect):
    out = io.StringIO()
    cells = [[number(c) if isinstance(c, (int, float)) else c for c in row] for row in rows]
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *cells][not header :])
    return out.getvalue()


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def read(tmp_path):
    def run(*contents, flags=()):
        paths = [tmp_path / f"part{i}.csv" for i in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        done = subprocess.run(
            [BUILD / "tests/support/read_table", *paths, *flags], capture_output=True, check=False
        )
        if done.returncode != 0:
            assert done.returncode == 1 and done.stderr.count(b"\n") == 1, done.stderr
            return done.stderr.decode().replace(f"{tmp_path}/", "")
        head, *rows = map(json.loads, done.stdout.splitlines())
        return {column["name"]: column["role"] for column in head["columns"]}, rows

    return run


CLEAN = written(ROWS)
TOP, BOTTOM = written(ROWS[:2]), written(ROWS[2:])
REVERSED = written([row[::-1] for row in ROWS[2:]], NAMES[::-1])
BOM = "\ufeff"
FORMS = {
    "clean": [CLEAN],
    "gzip": [gzip.compress(CLEAN.encode())],
    "mark": [BOM + written(ROWS, quoting=csv.QUOTE_ALL)],
    "crlf": [written(ROWS, lineterminator="\r\n")],
    "cr": [written(ROWS, lineterminator="\r", quoting=csv.QUOTE_ALL)],
    "no last line end": [CLEAN[:-1]],
    "tabs": [written(ROWS, delimiter="\t")],
    "pipes": [written(ROWS, delimiter="|")],
    "utf-16": [written(ROWS, delimiter="\t", lineterminator="\r\n").encode("utf-16")],
    "decimal commas": [written(ROWS, delimiter=";", number=german)],
    "thousands": [written(ROWS, number="{:,}".format)],
    "exponents": [written(ROWS, number="{:.6E}".format)],
    "accounts": [written(ROWS, number=lambda x: f"(${-x})" if x < 0 else f"${x}")],
    "sep line": ["sep=;\n" + written(ROWS, delimiter=";")],
    "title": ["Sales, by town\n\n" + CLEAN],
    "title with separators": ["Sales, north, 2020, final\n" + CLEAN],
    "padded title": ["Sales,,,,\n,,,,\n" + CLEAN],
    "comments": ['# made "today", a, b, c, d\n#1\n' + TOP + "# more\n" + written(ROWS[2:], None)],
    "commented header": ["# " + CLEAN],
    "blank rows": [TOP + "\n  \n,,,,\n" + written(ROWS[2:], None) + ",,,,\n\n"],
    "missing": [written([["NA" if cell in (None, "") else cell for cell in row] for row in ROWS])],
    "padding": [written(ROWS, [f" {name} " for name in NAMES], number=" {}\u00a0".format)],
    "trailing separators": [written([[*row, ""] for row in ROWS], [*NAMES, ""])],
    "concatenated": [
        "".join(BOM + written(r, lineterminator="\r\n") for r in (ROWS[:2], ROWS[2:]))
    ],
    "concatenated without a line end": [BOM + TOP[:-1] + BOM + BOTTOM],
    "concatenated in another order": [TOP + REVERSED],
    "files in another order": [TOP, REVERSED],
    "files in other forms": [TOP, written(ROWS[2:], [n.upper() for n in NAMES], delimiter=";")],
    "a later file without header": [TOP, written(ROWS[2:], None)],
    "files with only a header": [written([]), TOP, written([]), BOTTOM],
    "spark": [written(rows, doublequote=False, escapechar="\\") for rows in (ROWS[:2], ROWS[2:])],
    "hive": [written(ROWS, delimiter="\1")],
    "double colons": [written(ROWS, delimiter="|").replace("|", "::")],
    "empty columns and rows": [
        written([[*r, "", ""] for r in ROWS], [*NAMES, "", ""]) + ",,,,,,\n"
    ],
    "errors of a spreadsheet": [CLEAN.replace("\n,", "\n#N/A,").replace("Oslo,,", "Oslo,#DIV/0!,")],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(read, form):
    assert read(*FORMS[form]) == (dict(zip(NAMES, ROLES, strict=True)), ROWS)


@pytest.mark.parametrize("title", ["", "Sales\n"])
def test_without_a_header_columns_have_numbers(read, title):
    assert read(title + written(ROWS, None)) == (dict(zip("12345", ROLES, strict=True)), ROWS)


def test_a_header_among_words_is_told_by_not_recurring(read):
    rows = "red,round,apple\nred,long,pepper\ngreen,round,apple\n"
    assert len(read(rows)[1]) == len(read("colour,shape,kind\n" + rows)[1]) == 3


def test_numbers_may_name_columns(read):
    rows = "0.1,0.2,0.3,oak\n0.5,0.4,0.9,ash\n" * 10
    roles, found = read("400,410,420,tree\n" + rows, "420,400,410,tree\n0.3,0.1,0.2,oak\n")
    assert list(roles) == ["400", "410", "420", "tree"]
    assert found == read(rows)[1] + [[0.1, 0.2, 0.3, "oak"]]


@pytest.mark.parametrize("rows", ["0,red\n1,blue\n", "0,1,yes\n1,1,no\n", "0,1,2,a\n2,1,0,b\n"])
def test_a_row_that_counts_from_zero_is_data_if_its_word_recurs(read, rows):
    assert len(read(rows * 20)[1]) == 40


def test_a_label_and_a_text_are_no_header(read):
    assert len(read("".join(f"{i % 2},review number {i}\n" for i in range(40)))[1]) == 40


@pytest.mark.parametrize("rows", ["0.5,2,oak\n1,3,ash\n", "0.5,2,7\n1,3,9\n"])
def test_pandas_counts_up_to_a_named_last_column(read, rows):
    roles, found = read("0,1,target\n" + rows * 20)
    assert list(roles) == ["0", "1", "target"] and len(found) == 40


@pytest.mark.parametrize("first", ["0,1,2,elm\n", "5.1,3.5,1.4,elm\n"])
def test_after_a_file_without_header_a_rare_class_is_data(read, first):
    rows = "0.1,0.9,0.3,oak\n0.5,0.4,0.9,ash\n" * 10
    assert len(read(rows, first + rows)[1]) == 41


def test_years_name_columns_unless_the_rows_hold_years_too(read):
    roles, rows = read("country,2000,2001\nPeru,26.5,1950\nChad,8.3,8.5\nFiji,0.8,0.9\n")
    assert list(roles) == ["country", "2000", "2001"] and len(rows) == 3
    roles, rows = read("Ada,2000,2001\nBob,1987,1993\n")
    assert list(roles) == ["1", "2", "3"] and len(rows) == 2


def test_a_dash_is_a_gap_among_numbers_and_a_value_among_words(read):
    assert read("a,b,c\n-,1.5,+\n2,.,-\n")[1] == [[None, 1.5, "+"], [2, None, "-"]]


def test_quoted_header_and_an_empty_cell(read):
    assert read('"y","x1","x2"\n1,0.5,2\n0,,3\n') == (
        {"y": "label", "x1": "numeric", "x2": "numeric"},
        [["1", 0.5, 2], ["0", None, 3]],
    )


def test_what_pandas_adds_is_undone(read):
    roles, rows = read(",0,1,2,3\n0,5,6,7.5,1.0\n1,8,9,1,0.0\n2,8,9,1,1\n")
    assert list(roles.values()) == ["ignored", "numeric", "numeric", "numeric", "label"]
    assert [row[-1] for row in rows] == ["1", "0", "1"]


@pytest.mark.parametrize(
    "text",
    [
        ",n,kind\n0,1.5,a\n1,2.5,b\n2,0.5,a\n",
        '"","n","kind"\n"1",1.5,"a"\n"2",2.5,"b"\n"3",0.5,"a"\n',
        '"";"n";"kind"\n"1";1,5;"a"\n"2";2,5;"b"\n"3";0,5;"a"\n',
        '"n" "kind"\n"1" 1.5 "a"\n"2" 2.5 "b"\n"3" 0.5 "a"\n',
        "n\tkind\noak\t1.5\ta\nash\t2.5\tb\nelm\t0.5\ta\n",
    ],
    ids=["pandas", "write.csv", "write.csv2", "write.table", "row names"],
)
def test_row_names_shift_no_column(read, text):
    assert read(text) == (
        {"column 1": "ignored", "n": "numeric", "kind": "label"},
        [[None, 1.5, "a"], [None, 2.5, "b"], [None, 0.5, "a"]],
    )


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",colour,kind\n0,red,a\n1,blue,b\n", ["column 1", "colour", "kind"]),
        ("0,1,2\n0.5,3,1\n1.5,4,0\n", ["0", "1", "2"]),
        ("0,1\nred,1\nblue,0\n", ["0", "1"]),
    ],
)
def test_the_header_of_pandas_is_found_without_words_over_numbers(read, text, names):
    roles, rows = read(text)
    assert list(roles) == names and len(rows) == 2


@pytest.mark.parametrize(
    ("written_cell", "cell"),
    [
        (r'"a \"b\", c"', 'a "b", c'),
        (r'"5\""', '5"'),
        (r'"{\"k\":\"\\\"}"', '{"k":"\\"}'),
        ('"c:\\dir\\"', "c:\\dir\\"),
        (r'"""x\""y"""', r'"x\"y"'),
    ],
)
def test_quotes_may_be_doubled_or_follow_a_backslash(read, written_cell, cell):
    assert read(f'text,other,label\n{written_cell},"z",1\n')[1] == [[cell, "z", "1"]]


@pytest.mark.parametrize("header", ["title,size,label\n", ""])
def test_a_line_with_a_hash_is_a_row_if_it_fits_the_columns(read, header):
    text = "# 1 hit,1.5,1\nplain,2.5,0\n# see this, that, and more\n#tag,3.5,1\nother,4.5,0\n"
    assert [row[1] for row in read(header + text)[1]] == [1.5, 2.5, 3.5, 4.5]
    assert len(read("size,label\n1.5,1\n# 2.5,0\n3.5,0\n")[1]) == 2


def test_flags_name_the_encoding_and_missing_words(read):
    text = "n,town,label\n-999.0,Köln,a\n2.5,NONE,b\n".encode("cp1252")
    flags = ["--encoding", "cp1252", "--missing=-999", "--missing", "none"]
    assert read(text, flags=flags)[1] == [[None, "Köln", "a"], [2.5, "", "b"]]


def test_bad_rows_are_skipped_only_as_far_as_allowed(read):
    text = MANY + '1,2\n3,"4,x\n5,6.5,y\n'
    assert read(text, flags=["--max-bad-rows", "2"])[1][9:] == [[5, 6.5, "y"]]
    assert "more bad rows than --max-bad-rows 1" in read(text, flags=["--max-bad-rows", "1"])


@pytest.mark.parametrize("header", ["n,label\n", ""])
@pytest.mark.parametrize("flags", [[], ["--parts", "9"]])
def test_the_names_of_folders_are_columns(read, tmp_path, header, flags):
    for town, rows in [("K%C3%B6ln", "1.5,a\n2.5,b\n"), ("__HIVE_DEFAULT_PARTITION__", "3.5,a\n")]:
        (tmp_path / f"table/town={town}").mkdir(parents=True)
        (tmp_path / f"table/town={town}/part-0.csv").write_text(header + rows)
    roles, rows = read(flags=[tmp_path / "table", *flags])
    assert list(roles.values()) == ["numeric", "label", "categorical"] and "town" in roles
    assert rows == [[1.5, "a", "Köln"], [2.5, "b", "Köln"], [3.5, "a", ""]]


@pytest.mark.parametrize("size", ["24", "37", "1000"])
def test_parts_give_the_rows_and_the_lines_of_the_whole(read, size):
    text = "Sales\n\nn;town;label\n" + '1,5;"a;b";x\r\n# note\n1.234;é;y\nn;town;label\n' * 9
    assert read(text, flags=["--parts", size]) == read(text) and len(read(text)[1]) == 18
    assert "line 40, column 2" in read(text + "1\n", flags=["--parts", size])
    assert "in parts" in read(text + '1;"a\nb";x\n', flags=["--parts", size])


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('[{"a":1,"b":0},{"a":2,"b":1}]', "JSON"),
        ("[\n  [1, 0],\n  [2, 1]\n]\n", "JSON"),
        ("[1.5, 0]\n[2.5, 1]\n", "JSON"),
        ('{\n "a": [1, 2],\n "b": [0, 1]\n}\n', "object"),
        ("{'a': 1, 'b': 0}\n{'a': 2, 'b': 1}\n", "JSON"),
        ('<?xml version="1.0"?>\n<r a="1" b="0"/>\n', "XML"),
        ("<rows>\n <row>1, 0</row>\n <row>2, 1</row>\n</rows>\n", "XML"),
        ('<table border="1">\n<tr><td>1</td> <td>0</td></tr>\n', "HTML"),
        ("% note\n\n@RELATION r\n@attribute a real\n@data\n1,0\n2,1\n", "ARFF"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1\n2 2 0\n", "Matrix Market"),
        ("| a | b |\n|--:|:--|\n| 1 | 0 |\n| 2 | 1 |\n", "Markdown"),
        (" a | b\n---+---\n 1 | 0\n 2 | 1\n(2 rows)\n", "drawn in text"),
        ("+---+---+\n|  a|  b|\n+---+---+\n|  1|  0|\n", "drawn in text"),
        ("INSERT INTO t VALUES (1,0);\nINSERT INTO t VALUES (2,1);\n", "SQL"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        ("1, 1:0.5, 2:0.3\n0, 1:0.2, 2:0.1\n", "LIBSVM"),
        ("1 1:0,5 2:0,3\n0 1:0,2 2:0,1\n", "LIBSVM"),
        ("yes 1:0.5 2:0.3\nno 1:0.2 2:0.1\n", "LIBSVM"),
        ("1|f a b\n0|f c d\n", "Vowpal Wabbit"),
        ("__label__a hello world\n__label__b bye now\n", "fastText"),
        ("__label__a\thello world\n__label__b\tbye now\n", "fastText"),
        ("hello world __label__a\nbye now __label__b\n", "fastText"),
        ("size:1.5\ttown:New York\tsold:1\nsize:2\ttown:Oslo\tsold:0\n", "LTSV"),
        ("size=1.5 sold=1\nsize=2 sold=0\n", "logfmt"),
        ("(1.0,[0.5,1.0])\n(0.0,[0.2,2.0])\n", "printed"),
        (b"Obj\x01\x04\x14avro.codec\x08null", "Avro"),
        (b"ORC\x11\x00\x00\n", "ORC"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\x00", "Excel"),
    ],
)
def test_no_other_format_is_taken_for_a_table(read, text, name):
    assert name in read(text)


@pytest.mark.parametrize("first", ["[mm]", "<5", "ORC", "graph", "insert into", "--", "{id}"])
def test_a_table_may_start_like_another_format(read, first):
    assert read(f"{first},label\n1.5,0\n2.5,1\n", flags=["--header", "yes"])[1][1] == [2.5, "1"]


@pytest.mark.parametrize(
    "text", ["1,12:30,13:45,a\n2,08:15,09:00,b\n", "1|good film\n0|bad film\n"]
)
def test_times_and_sentences_are_no_sparse_features(read, text):
    assert len(read(text)[1]) == 2


def test_flags_choose_the_columns(read):
    flags = ["--label", "1", "--categorical", "visits", "--ignore", "2-3,-1"]
    roles, _ = read(written(ROWS[:2]), flags=flags)
    assert list(roles.values()) == ["label", "ignored", "ignored", "categorical", "ignored"]


def test_a_flag_settles_an_ambiguous_number(read):
    text = "a;b\n1.234;x\n"
    assert read(text, flags=["--decimal", "point"])[1] == [[1.234, "x"]]
    assert read(text, flags=["--decimal", "comma"])[1] == [[1234, "x"]]


MANY = "a,b,c\n" + "1,2.5,x\n" * 9


@pytest.mark.parametrize(
    ("contents", "flags", "message"),
    [
        (["a;b\n1.234;x\n"], [], "part0.csv, line 2, column 1 (a): '1.234' could have"),
        (["a\tb\n5\tx\n1,234\tx\n"], [], "line 3, column 1 (a): '1,234' could have"),
        ([MANY + "1,about 3,x\n"], [], "line 11, column 2 (b): 'about 3' is not a number"),
        ([MANY + "1,inf,x\n"], [], "line 11, column 2 (b): 'inf' is too large"),
        ([MANY + "1,2,5,x\n"], [], "line 11, column 4: the row has 4 cells"),
        ([MANY + '1,2,"x\ny"\n1,2'], [], "line 13, column 3 (c): the row has 2 cells"),
        ([MANY + "1,2,\n"], [], "line 11, column 3 (c): the label is missing"),
        ([MANY + '1,2,"x\n1,2,y\n'], [], "line 11, column 3 (c): the quote"),
        ([MANY + "1,2,x\0\n"], [], "line 11, column 3 (c): a NUL byte"),
        ([MANY.encode() + b"1,2,K\xf6ln\n"], [], "line 11, column 3 (c): this is not UTF-8"),
        ([MANY.replace("\n", "\nkg,cm,-\n", 1)], [], "lines 1 and 2 both look like the header"),
        ([MANY, "a,c\n1,x\n"], [], "part1.csv, line 1: the header has no column 'b'"),
        ([MANY, "1,2\n"], [], "part1.csv, line 1: 2 columns where 3 are expected"),
        ([MANY.encode("utf-16-le")], [], "line 1, column 1: a NUL byte"),
        (['"Survey\n' + MANY], [], "line 1, column 1: the quote"),
        (["a,b,c\n"], [], "part0.csv has no rows"),
        (["\n\n"], [], "part0.csv has no rows"),
        ([MANY], ["--label", "d"], "has no column 'd'; its 3 columns are a, b, c"),
        (["dose,10,20\nx,1,2\n"], ["--label", "dose"], "names the columns, pass --header yes"),
        ([MANY, "5,6,7,8\n"], [], "to match them by; if the first row names the columns, pass"),
        ([MANY], ["--numeric", "a", "--ignore", "1"], "'a' is named in both"),
    ],
)
def test_faults_name_their_place(read, contents, flags, message):
    assert message in read(*contents, flags=flags)


def test_a_long_file_agrees_with_the_csv_module(read):
    """Rows of every kind come to lie across the ends of the reader's buffers."""
    rng = random.Random(1)
    pieces = ["a", "é", '"', ",", "\n", "\r\n", " b", "x" * 70]
    rows = [
        [rng.randrange(10**6) / 8, f"<{''.join(rng.choices(pieces, k=rng.randrange(9)))}>", "k"]
        for _ in range(45_000)
    ]
    assert read(written(rows, ["x", "text", "label"], lineterminator="\r\n"))[1] == rows


def test_train_shows_a_wide_table_in_ranges(tmp_path):
    names = [*(f"x{i}" for i in range(300)), "town, or city", "label"]
    rows = [[*([i + 0.5] * 300), "Oslo", i % 2] for i in range(6)]
    command = ["train", "logistic", "-", "-o", tmp_path / "m.safetensors", "--epochs", 1, "--json"]
    done = run_gradbus(*command, input=written(rows, names, delimiter=";"))
    assert done.stderr.startswith(
        "Reading standard input as CSV (separated by semicolons, a header in line 1)\n"
        '  numeric: x0 to x299 (300 columns)\n  categorical: "town, or city"\n  label: label\n'
    )
    assert [column["name"] for column in json.loads(done.stdout)["input"]["columns"]] == names
