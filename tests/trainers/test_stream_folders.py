"""`train --stream` learns each row of a folder once, whatever happens to its files."""

import gzip
import os
import shutil
import signal
import zipfile

import pytest
from harness import Cluster
from streams import Stream, keys_of, numbered, on


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=1).start() as cluster:
        yield cluster


@pytest.fixture
def name():
    return os.urandom(6).hex()


def append(path, ids):
    with path.open("a") as file:
        file.write(numbered(ids))


def test_a_folder_gives_each_row_once(shared, name, tmp_path):
    folder, ids = tmp_path, iter(range(1, 1000))

    def more(count):
        return numbered(next(ids) for _ in range(count))

    with Stream(folder, *on(shared, name)) as stream:
        (folder / "part-5").write_text(more(10))
        stream.wait_for(rows=10)
        (folder / "part-1.gz").write_bytes(gzip.compress(more(10).encode()))  # late
        (folder / "part-9.tmp").write_text(more(10))
        with zipfile.ZipFile(folder / "part-2.zip", "w") as archive:
            archive.writestr("a", more(5))
            archive.writestr("b", more(5))
        stream.wait_for(rows=30)
        (folder / "part-9.tmp").rename(folder / "part-9")
        with open(folder / "log", "w", buffering=1) as log:
            log.write(more(10) + "1 5")
            stream.wait_for(rows=50)
            log.write("000:1\n")
            stream.wait_for(rows=51)
        (folder / "log").rename(folder / "log.1")
        (folder / "log").write_text(more(10))
        (folder / "part-5").write_text(more(20))  # another file under an old name
        (folder / "part-9").unlink()
        stream.wait_for(rows=81)
        assert stream.end(signal.SIGINT)["rows"] == 81
    with (folder / "part-5").open("a") as grown:
        grown.write(more(10))
    with Stream(folder, *on(shared, name)) as stream:
        stream.wait_for(rows=10)
        assert stream.end(signal.SIGTERM)["model_rows"] == 91
    assert keys_of(shared, name) == {*range(1, 91), 5000}


def test_a_young_model_keeps_the_rows_of_a_file_that_is_replaced(shared, name, tmp_path):
    with Stream(tmp_path, *on(shared, name)) as stream:
        for ids in range(1, 4), range(4, 40):
            (tmp_path / "log.tmp").write_text(numbered(ids))
            (tmp_path / "log.tmp").replace(tmp_path / "log")
            stream.wait_for(rows=ids[-1])
    assert keys_of(shared, name) == set(range(1, 40))


def test_a_file_that_stops_at_a_header_is_not_mistaken_for_its_successor(shared, name, tmp_path):
    (log := tmp_path / "log.csv").write_text("click,site\n" + "0,a\n1,b\n" * 50)
    with Stream(tmp_path, *on(shared, name)) as stream:
        stream.wait_for(rows=100)
        with log.open("a") as file:
            file.write("0,a\nclick,site,x\n")
        stream.wait_for(rows=101)
        log.write_text("click,site\n" + "0,c\n1,d\n" * 100)
        stream.wait_for(rows=301, bad_rows=0)


def by_renaming(log):
    for old, new in ("log.1", "log.2"), ("log", "log.1"):
        if log.with_name(old).exists():
            log.with_name(old).rename(log.with_name(new))


def by_compressing(log):
    if log.with_name("log.1.gz").exists():
        log.with_name("log.1.gz").rename(log.with_name("log.2.gz"))
    renamed = log.rename(log.with_name("log.1"))
    log.with_name("log.1.gz").write_bytes(gzip.compress(renamed.read_bytes()))
    renamed.unlink()


def by_copying(log):
    if log.with_name("log.1").exists():
        log.with_name("log.1").rename(log.with_name("log.2"))
    shutil.copy(log, log.with_name("log.1"))
    log.write_text("")


@pytest.mark.parametrize("rotate", [by_renaming, by_compressing, by_copying])
def test_a_log_that_rotates_gives_each_row_once(shared, name, tmp_path, rotate):
    """As logrotate does it, once while the stream runs and once while it is stopped."""
    append(log := tmp_path / "log", range(1, 201))
    with Stream(tmp_path, *on(shared, name)) as stream:
        stream.wait_for(rows=200)
        append(log, range(201, 211))
        rotate(log)
        append(log, range(211, 401))
        stream.wait_for(rows=400)
        assert stream.end(signal.SIGTERM)["rows"] == 400
    append(log, range(401, 411))
    rotate(log)
    append(log, range(411, 601))
    append(tmp_path / "z", [601])  # it is read last
    with Stream(tmp_path, *on(shared, name)) as stream:
        stream.wait_for(rows=201)
        assert stream.end(signal.SIGTERM)["model_rows"] == 601
    assert keys_of(shared, name) == set(range(1, 602))


def test_a_rotation_is_remembered_across_a_stop(shared, name, tmp_path):
    """The stream meets the new log in one run, and the old one only in the next."""
    (folder := tmp_path / "in").mkdir()
    for ids in range(1, 201), range(201, 301):
        append(folder / "log", ids)
        with Stream(folder, *on(shared, name)) as stream:
            stream.wait_for(rows=len(ids))
            stream.end(signal.SIGTERM)
        (folder / "log").rename(tmp_path / str(ids[0]))
    append(old := (tmp_path / "1").rename(folder / "old"), [301])
    append(old.with_name("z"), [302])
    with Stream(folder, *on(shared, name)) as stream:
        stream.wait_for(rows=2)
        assert stream.end(signal.SIGTERM)["model_rows"] == 302


def test_a_copy_that_is_under_way_is_not_taken_for_new_rows(shared, name, tmp_path):
    append(tmp_path / "log", range(1, 401))
    text = (tmp_path / "log").read_text() + numbered([401])
    with Stream(tmp_path, *on(shared, name)) as stream, (tmp_path / "log.1").open("w") as copy:
        stream.wait_for(rows=400)
        print(text[:2000], end="", file=copy, flush=True)
        append(tmp_path / "log.9", [402])  # a name alone makes no copy
        stream.wait_for(rows=401)
        print(text[2000:], end="", file=copy, flush=True)
        stream.wait_for(rows=402)
    assert keys_of(shared, name) == set(range(1, 403))


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_with_two_names_is_read_once(shared, name, tmp_path, link):
    append(log := tmp_path / "monday", range(1, 101))
    link(log, tmp_path / "current")
    with Stream(tmp_path, *on(shared, name)) as stream:
        for rows in 100, 200:
            stream.wait_for(rows=rows)
            append(log, range(rows + 1, rows + 101))
        append(tmp_path / "z", [301])
        stream.wait_for(rows=301)
        assert stream.end(signal.SIGTERM)["rows"] == 301


def test_an_entry_that_cannot_be_read_hides_no_other(shared, name, tmp_path):
    for k in range(1, 21):
        append(tmp_path / f"part-{k}", [k])
        (tmp_path / f"gone-{k}").symlink_to("absent")
    (tmp_path / "loop").symlink_to("loop")
    with Stream(tmp_path, *on(shared, name)) as stream:
        stream.wait_for(rows=20, bad_files=1)
        stream.wait_to_say("loop: Too many levels of symbolic links")
