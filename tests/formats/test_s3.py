"""A real S3 server, SeaweedFS, on loopback. boto3 uploads in parts and presigns URLs."""

import gzip
import json
import random
import shutil
import signal
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from io import BytesIO
from pathlib import Path
from urllib.parse import quote

import pytest
from harness import ROOT, free_endpoint, run_gradbus, wait_for
from sources import joined, read, refusal
from streams import Stream
from web import environment

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("s3")]
KEY_ID, SECRET = "hushkeyid", "hush/secret+key"
SERVERS = ("master", "volume", "filer", "s3")
QUICK = ("--epochs", 1, "--shards", 1, "--workers", 1)


def port():
    return free_endpoint().rpartition(":")[2]


def connect(endpoint):
    import boto3
    from botocore.config import Config

    config = Config(signature_version="s3v4", retries={"max_attempts": 0}, proxies={})
    session = boto3.Session(KEY_ID, SECRET, region_name="us-east-1")
    return session.client("s3", endpoint_url=endpoint, config=config)


def takes_objects(client):
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket="logs")
        return client.put_object(Bucket="logs", Key="ready", Body=b"yes")
    except (BotoCoreError, ClientError):
        return False


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    weed = shutil.which("weed") or shutil.which("weed", path=ROOT / ".venv/seaweedfs/bin")
    if not weed:
        pytest.skip("needs SeaweedFS, which scripts/test --heavy installs if it finds micromamba")
    folder = tmp_path_factory.mktemp("s3")
    user = {"name": "me", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]}
    (folder / "users").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    ports = {f"{server}.port{kind}": port() for server in SERVERS for kind in ("", ".grpc")}
    flags = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -dir=. -s3 -s3.config=users"
    flags += " -s3.port.iceberg=0 -master.volumeSizeLimitMB=64 -volume.max=20 -master.peers=none"
    flags += " -filer.localSocket=filer.sock -s3.localSocket=s3.sock -volume.minFreeSpace=0"
    command = [weed, "server", *flags.split(), *(f"-{name}={n}" for name, n in ports.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, cwd=folder, env=environment(), stdout=log, stderr=log) as server,
    ):
        try:
            client = connect(endpoint)
            wait_for(lambda: takes_objects(client), "SeaweedFS")
            client.env = environment(
                AWS_ENDPOINT_URL=endpoint, AWS_ACCESS_KEY_ID=KEY_ID, AWS_SECRET_ACCESS_KEY=SECRET
            )
            client.filer = f"127.0.0.1:{ports['filer.port']}"
            yield client
        finally:
            server.kill()
            for name in SERVERS:  # no flag moves these
                Path(f"/tmp/seaweedfs-{name}-grpc-{ports[f'{name}.port']}.sock").unlink(True)


def put(s3, files):
    with closing(HTTPConnection(s3.filer)) as filer:  # many times faster than boto3
        for key, body in files.items():
            filer.request("PUT", quote(f"/buckets/logs/{key}"), body)
            assert "error" not in json.load(filer.getresponse())


def presigned(s3, key):
    return s3.generate_presigned_url("get_object", {"Bucket": "logs", "Key": key})


def test_prefixes_and_patterns_over_several_pages(s3):
    parts = {f"a é+&/day={i % 2}/part-{i}": f"{i}\n".encode() for i in range(12)}
    empty = {f"a é+&/day=0/part-empty-{i}": b"" for i in range(1000)}
    put(s3, parts | empty | {"a é+&/_SUCCESS": b"", "a é+&2/other": b"no"})
    assert s3.list_objects_v2(Bucket="logs", Prefix="a é+&/")["IsTruncated"]
    expected = [(f"day={day}", f"{i}\n".encode()) for day in (0, 1) for i in range(day, 12, 2)]
    assert [file[1:] for file in read("s3://logs/a é+&", env=s3.env)] == expected
    assert joined("s3://logs/a é*/day=1/part-?", env=s3.env) == b"1\n3\n5\n7\n9\n"


def test_an_object_that_was_uploaded_in_parts(s3):
    data = random.Random(1).randbytes(9 << 20)
    s3.upload_fileobj(BytesIO(data), "logs", "large/object")
    assert joined("s3://logs/large/", how="ranges=3000000", env=s3.env) == data
    assert joined("s3://logs/large/object", how="backwards", env=s3.env) == data
    assert joined(presigned(s3, "large/object"), env=s3.env) == data


@pytest.mark.parametrize(
    "path, changes, cause",
    [
        ("s3://logs/absent", {}, "404 NoSuchKey"),
        ("s3://absent/a", {}, "404 NoSuchBucket"),
        ("s3://logs/*.absent", {}, "no file matches"),
        ("s3://logs/ready", {"AWS_SECRET_ACCESS_KEY": "hush"}, "SignatureDoesNotMatch"),
        ("s3://logs/ready", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "set AWS_"),
    ],
)
def test_refusals(s3, path, changes, cause):
    message = refusal(path, env=s3.env | changes)
    assert path in message and cause in message and "hush" not in message


def test_training_gives_the_local_model_and_stores_no_credentials(s3, tmp_path):
    rows = [f"{i % 7},shop{i % 5},{int(i % 7 > 3)}\n" for i in range(600)]
    tables = [("price,shop,label\n" + "".join(part)).encode() for part in (rows[:300], rows[300:])]
    put(s3, {"clicks/part-0.csv.gz": gzip.compress(tables[0]), "more.csv": tables[1]})
    for i, table in enumerate(tables):
        (tmp_path / f"{i}.csv").write_bytes(table)
    local, remote = tmp_path / "local.safetensors", tmp_path / "remote.safetensors"
    run_gradbus("train", "logistic", tmp_path / "0.csv", tmp_path / "1.csv", "-o", local, *QUICK)
    url = presigned(s3, "more.csv")
    done = run_gradbus(
        "train", "logistic", "s3://logs/clicks", url, "-o", remote, *QUICK, env=s3.env
    )
    assert "hush" not in done.stdout + done.stderr and b"hush" not in remote.read_bytes()
    expected = run_gradbus("predict", local, tmp_path / "1.csv").stdout
    assert run_gradbus("predict", remote, "s3://logs/more.csv", env=s3.env).stdout == expected


def test_a_stream_follows_a_prefix(s3, cluster):
    def rows(first):
        return "".join(f"{k % 2} {k}:1\n" for k in range(first, first + 10)).encode()

    flags = "s3://logs/live/", "--name", "m", "--merger", cluster.endpoint
    with Stream(*flags, env=s3.env) as stream:
        stream.wait_to_say("Waiting for the first rows")
        put(s3, {"live/b": rows(1), "live/_SUCCESS": b"", "lively": b"other"})
        stream.wait_for(rows=10)
        put(s3, {"live/a.gz": gzip.compress(rows(11))})
        stream.wait_for(rows=20)
        stream.end(signal.SIGTERM)
    put(s3, {"live/b": rows(1) + rows(21), "live/c": rows(31)})
    with Stream(*flags, env=s3.env) as stream:
        stream.wait_for(rows=20)
        assert stream.end(signal.SIGTERM)["model_rows"] == 40
    assert cluster.call("count_keys", name="m")["count"] == 1 + 40
