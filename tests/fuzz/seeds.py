"""The first inputs of each fuzz target: small files and requests that the product accepts."""

import base64
import gzip
import io
import json
import re
import shutil
import struct
import tarfile
import zipfile
from functools import partial

import msgpack
import numpy as np
from harness import BUILD, Cluster, run_gradbus

from protocol import play

NEXT_PART, NEXT_FRAME = b"\xf0gb\n", b"\xf1gb\n"
TO_SHARD, AS_JSON = 1, 4
NO_CHECKSUMS = {"LD_PRELOAD": str(BUILD / "tests/fuzz/libno_checksums.so")}
TEXT = "the cat sat on the mat\nthe café dog sat\r\non a log\n"
TABLE = 'y,x,"c"\n1,0.5,red\n0,,"a,b"\n1,-2e3,red\n0,7,NA\n'
LIBSVM = "+1 qid:4 2:0.5 9:1e-3 # note\n-1 9:1 0:1\n1\n"


def spellings(text):
    return [text.encode(), text.encode("utf-16"), gzip.compress(text.encode("utf-8-sig"), mtime=0)]


def packed(folder):
    files = sorted(path for path in folder.iterdir() if path.stat().st_size)
    return NEXT_PART.join(f"{path.name}\n".encode() + path.read_bytes() for path in files)


def messages(_):
    """The protocol scripts. In a fresh cluster, most numbers that they wait to hear are 1."""
    for script in play.SCRIPTS:
        parts, where = [], 0
        for _, verb, rest, frames in play.parse(script.read_text()):
            if verb == "to":
                where = TO_SHARD * (rest != "merger")
            elif verb == ">" and not rest.startswith("hex"):
                rest = re.sub(r'"\$\w+"', "1", re.sub(r'("session": )"\$\w+"', r"\g<1>2", rest))
                header = msgpack.packb({"v": 1} | json.loads(rest))
                parts.append(bytes([where]) + NEXT_FRAME.join([header, *frames]))
        yield NEXT_PART.join(parts)
        # Short ones run faster, and more of their mutations reach the request that matters.
        yield from (NEXT_PART.join(parts[:2] + [part]) for part in parts[2:])
    yield bytes([AS_JSON]) + b'{"v": 1, "op": "create_model", "name": "m", "weights": [[1.5e0]]}'


def filled_cluster(folder):
    cluster = Cluster(folder / "cluster", shards=1, durable=True)
    for service in cluster.services:
        service.env = NO_CHECKSUMS
    cluster.start()
    for op, fields in json.loads((play.SCRIPTS[0].parents[1] / "fuzz/state.json").read_text()):
        cluster.call(op, **fields)
    return cluster


def storage(folder):
    with filled_cluster(folder) as cluster:
        for _ in "from the journal", "from a snapshot":
            for whose, service in enumerate(cluster.services):
                yield bytes([whose]) + packed(service.flags["data_dir"])
            cluster.stop()
    shutil.rmtree(cluster.folder)


def checkpoint(folder):
    with filled_cluster(folder) as cluster:
        for entry in cluster.call("list")["objects"]:
            saved = folder / entry["name"]
            cluster.cli("checkpoint", saved, "--only", entry["name"], env=NO_CHECKSUMS)
            yield packed(saved)


def text(_):
    return spellings(TEXT)


def csv(_):
    from_r = b'"x" "y"\n"1" 0.5 "a \\"b\\""\n"2" NA "c"\n# 3 1 d\n'
    european = "Title\n\ny;x\r\n1;1.234,5\r\n0;0,5\r\n"
    two_files = NEXT_PART.join([TABLE.encode(), b"c\tx\ty\nblue\t1\t0\n"])
    return [*spellings(TABLE), european.encode(), b"sep=|\n1|2\n3|4\n", two_files, from_r]


def chunks(_):
    again = b'y,c\n1,"a\nb"\n0,"c\n1,\0\nc,y\nd,0\r\ne,1'
    return [*spellings(TABLE), LIBSVM.encode(), b"1 |a b\n1,2 |c\n-1 |d e:2\n", again]


def idx(_):
    images = bytes([0, 0, 8, 3]) + struct.pack(">3I", 2, 2, 2) + bytes(range(8))
    floats = bytes([0, 0, 13, 1]) + struct.pack(">I2f", 2, 0.5, -1)
    return [images, gzip.compress(images, mtime=0), floats]


def clicks(_):
    nested = '{"y":1,"u":{"id":18446744073709551616,"t":[{"a":"\\u00e9"},{"a":2}]},"v":[0.5,1]}\n'
    texts = {
        "libsvm": LIBSVM,
        "libsvm-weighted": "1:2.5 2:0.5\n-1:0 9:1\n",
        "libffm": "1 0:2:0.5 1:9:1\n0:2 0:3:1\n",
        "vw": "1 2 'tag |u:0.5 a b:3 c:red :4| 7\n-1 1 0 id|ad 007:1e-3\n",
        "jsonl": nested + '{"v":[2,3],"y":0,"u":null,"n":NaN,"b":true}\n',
    }
    yield from (TABLE.encode(), b"click\tsite\n1\ta\n0\tb\n")
    for name, text in texts.items():
        yield from (text.encode(), name.encode() + NEXT_PART + text.encode())


def edges(_):
    others = [b"a is b\nb is c\n", b"userId::itemId\n1::1.0\n", b'{"src":1,"dst":"a","w":2}\n']
    table = 'source;target;weight\r\n"red fox";den;1,5\r\n'
    return [*spellings("# a graph\na b 3\nb c\n"), table.encode(), b"red fox\tden\t1\n", *others]


def sources(_):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("day=1/part-0"), TEXT)
        archive.writestr(zipfile.ZipInfo("_SUCCESS"), "")
    with tarfile.open(fileobj=(tarred := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a=%41/b"))
    entry = b"<Contents><Key>a&amp;b</Key><ETag>1</ETag><Size>5</Size></Contents>"
    more = b"<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>"
    yield b"x<ListBucketResult>" + entry + more + b"</ListBucketResult>"
    yield from (b"x<Error><Code>NoSuchKey</Code></Error>", b"nhttps://me:a/b@[::1]:80/c?d#e")
    yield from (b"n**/a=*/[b]?/c/a=%2F/b1/_c", b"r" + TEXT.encode(), b"e" + "言葉".encode("sjis"))
    for content in zipped.getvalue(), tarred.getvalue()[:2048], *spellings(TEXT):
        yield b"a" + content


def etcd(_):
    record = dict.fromkeys(["version", "group", "epoch", "token", "floor"], 1)
    record["in_sync"] = [{"copy": 1, "machine": 1, "endpoint": "tcp://127.0.0.1:7700"}]
    found = {"kvs": [{"value": base64.b64encode(json.dumps(record).encode()).decode()}]}
    replies = [found, {"responses": [{"response_range": found}]}, {"token": "abc.12"}]
    replies += [{"message": "etcdserver: invalid auth token"}]
    return [json.dumps({"header": {}, **reply}).encode() for reply in replies]


def cursor(folder):
    with filled_cluster(folder) as cluster:
        cluster.call("create_table", name="followed", dim=1)
        flags = "-o", folder / "followed.safetensors", "--since=start"
        return [cluster.cli("export", "followed", *flags).stdout.encode()]


def parcels(_):
    def order(old, new, **description):
        old, new = {"version": 1, "shards": [0]} | old, {"version": 2, "shards": [0, 1]} | new
        return description | {"object": 1, "map": old, "to": {"object": 1, "map": new}}

    slots = {"slots": [0] * 1024}, {"slots": [0, 1] * 512}
    dense = order({"bounds": [0, 6]}, {"bounds": [0, 3, 6]}, rows=2, cols=6)
    tiles = {"calls": [{"function": "add", "args": [0, 1, 0]}], "runs": [1, 1], "values": [1, 2, 3]}
    batch = {"default": [0], "rows": [1], "defaults": [2], "counts": [2], "cols": [1, 3]}
    batch |= {"values": [4, 5], "wiped": [1], "wiped_all": True}
    table = order(*slots, kind="table", dim=1, admit_after=2, max_candidates=64, max_age=9)
    head = {"step": 3, "clock": 3, "round": 1, "buckets": 2, "by_slot": True}
    rows = head | {"keys": [1, 3], "rows": [1, 2], "stamps": [1, 2], "absent": [], "sightings": []}
    rows["rounds"] = [{"round": 1, "runs": [1, 0], "places": [1], "sums": [1, 0, 0, 1, 1]}]
    gone = rows | {"absent": [3, 5], "sightings": [0, 1], "keys": [], "rows": [], "stamps": []}
    for parts in (
        [dense, tiles, tiles],
        [order(*slots, rows=2, sparse=True), batch, batch],
        [table, head | {"counters": [1, 257]}, rows, gone],
    ):
        yield NEXT_PART.join(json.dumps(part, separators=(",", ":")).encode() for part in parts)


def keys(folder):
    run_gradbus("keygen", folder / "keys")
    return [path.read_bytes() for path in sorted((folder / "keys").iterdir())]


def trained_in(folder, kind, content, suffix, *flags):
    (data := folder / "data").write_text(content)
    model = folder / f"model{suffix}"
    run_gradbus("train", kind, data, "-o", model, "--epochs", 1, "--workers", 1, *flags)
    return model.read_bytes() + NEXT_PART


def requests(folder):
    trained = partial(trained_in, folder)
    rows = [{"u": f"u{k % 3}", "i": k % 4, "v": [k / 7, 1], "y": k % 2} for k in range(12)]
    table = "".join(json.dumps(row) + "\n" for row in rows)
    odd = [{"U": "\u00e9", "i": [1, 2**70], "v[0]": "1e3", "x": {"a": [{"b": True}]}}, {"u": None}]
    query = {"column": "i", "rows": [{"u": "u1"}], "top": 2}
    bodies = [{"rows": rows[:3]}, {"rows": odd}, {"rows": [{"u": "a", "i": -1.5e3}] * 3}, query]
    bodies += [query | {"candidates": [{"i": 9}], "seen": rows[:2], "seen_by": "u"}]
    bodies += [{"rows": [{"2": 0.5, "c": "red", "n": {"a": 1, "b": None}, "l": ["a", 2]}]}]
    parts = NEXT_PART.join(json.dumps(body).encode() for body in bodies)
    yield trained("fm", table, ".safetensors", "--dim=2", "--label=y", "--remember=u,i") + parts
    yield trained("mlp", table, ".safetensors", "--hidden=2", "--label=y") + parts
    yield trained("logistic", LIBSVM, ".safetensors") + parts
    yield b"cat 1 2\ndog 0 3\n7 0 0\n" + NEXT_PART + b'{"word": "cat", "top": 2}'


def models(folder):
    trained = partial(trained_in, folder)
    tasks = [b"cat\tdog\t7.5\nmat log 3\nthe on 1\n", b": animals\ncat mat dog log\n"] * 2
    for suffix, task in zip([".bin", ".txt", ".safetensors"], tasks, strict=False):
        yield trained("word2vec", TEXT, suffix, "--dim", 2, "--min-count", 1) + task
    yield trained("mlp", TABLE, ".safetensors", "--hidden", 2, "--label", "y") + TABLE.encode()
    yield trained("fm", TABLE, ".safetensors", "--dim", 2, "--label", "y") + TABLE.encode()
    yield trained("logistic", LIBSVM, ".safetensors") + LIBSVM.encode()
    np.save(folder / "array.npy", np.eye(2, dtype="f4"))
    yield (folder / "array.npy").read_bytes()
    with filled_cluster(folder) as cluster:
        for entry in cluster.call("list")["objects"]:
            cluster.cli("export", entry["name"], "-o", folder / "exported.safetensors")
            yield (folder / "exported.safetensors").read_bytes()
        cluster.call("create_table", name="followed", dim=1)
        for since in "start", (delta := folder / "delta.safetensors"):
            cluster.cli("export", "followed", "-o", delta, "--since", since)
            yield delta.read_bytes()
