"""Input from servers that redirect, fail, break off and change their files."""

import gzip
import random
import signal
import subprocess

import pyarrow as pa
import pytest
from harness import BIN, PATIENCE, run_gradbus, wait_for
from harness import refusal as command_refusal
from pyarrow import parquet
from sources import joined, read, refusal
from web import Site, environment, write_certificate

DATA = "".join(f"word{i % 97} word{i % 89} {i % 2}\n" for i in range(30000)).encode()
KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hush1", "AWS_SESSION_TOKEN": "hush2"}
PROBE = {}  # the request that finds the file's size


@pytest.fixture
def site():
    with Site(DATA) as server:
        server.env = environment(AWS_ENDPOINT_URL=server.url, AWS_MAX_ATTEMPTS="3", **KEYS)
        yield server


def ranges_asked(site):
    return [headers["Range"] for _, headers in site.requests[1:]]


@pytest.mark.parametrize("how", ["all", "backwards", "ranges=200000"])
def test_a_file_is_read_whole_or_by_ranges(site, how):
    assert joined(f"{site.url}/a b", how=how, env=site.env) == DATA
    assert len(ranges_asked(site)) == {"all": 1, "backwards": 6, "ranges=200000": 3}[how]
    assert not any("Authorization" in headers for _, headers in site.requests)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_goes_on_where_it_broke_off(site, ranges):
    site.usual = {"body": gzip.compress(DATA), "ranges": ranges}
    busy = {"status": 503}
    site.plans = [busy, PROBE, {"cut": 1000}, busy, {"cut": 2000}, {"cut": 3000}]
    assert joined(site.url, env=site.env) == DATA
    assert ranges_asked(site)[-1] == ("bytes=6000-" if ranges else "bytes=3000-")


@pytest.mark.parametrize(
    "usual, plans, cause",
    [
        ({}, [PROBE, {"cut": 9000}, {"etag": '"2"'}], "changed while"),
        ({"ranges": False}, [PROBE, {"cut": 9000}, {"etag": '"2"'}], "changed while"),
        ({}, [PROBE, {"cut": 9000}, {"body": DATA + DATA}], "changed while"),
        ({"etag": None}, [PROBE, {"cut": 9000}], "can't be resumed"),
        ({"cut": 0}, [{"cut": 1}, {"cut": 9000}], "(attempt 3)"),
        ({"cut": 0, "headers": {"Content-Length": None}}, [{"cut": 1}], "(attempt 3)"),
        ({"status": 500}, [], "answers 500 (attempt 3)"),
        ({"status": 404}, [], "isn't there"),
        ({"status": 403, "body": b"hush3 is wrong"}, [], "have expired"),
        ({"body": b""}, [], "is empty"),
        ({"body": b"<html>", "headers": {"Content-Type": "text/html"}}, [], "is a web page"),
    ],
)
def test_a_failure_names_the_file_but_no_secret_and_leaves_no_model(
    site, usual, plans, cause, tmp_path
):
    site.usual |= usual
    site.plans = list(plans)
    url = site.url.replace("//", "//me:hush4@") + "/a.txt?signature=hush3"
    flags = ("-o", tmp_path / "v.bin", "--work-dir", tmp_path, "--shards", 1, "--workers", 1)
    message = command_refusal("train", "word2vec", url, *flags, env=site.env)
    assert f"{site.url}/a.txt" in message and cause in message and "hush" not in message
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "url, name",
    [
        ("http://127.0.0.1:1/a#hush", "http://127.0.0.1:1/a"),
        ("http://me:hush/hush?hush@127.0.0.1:1/a", "http://127.0.0.1:1/a"),
        ("gs://hush@127.0.0.1/a", "gs://127.0.0.1/a: a URL must start with s3://"),
        ("s3://id:hush/hush@bucket/a", "s3://bucket/a can't carry credentials"),
    ],
)
def test_odd_urls_keep_their_secrets(site, url, name):
    message = refusal(url, env=site.env)
    assert name in message and "hush" not in message


@pytest.mark.parametrize("kind", ["word2vec", "logistic"])
def test_a_model_is_not_read_from_a_url(site, kind, tmp_path):
    url = f"{site.url}/model?hush"
    flags = ("--init-from", url, "-o", tmp_path / "m.safetensors", "--workers", 1)
    for args in ("train", kind, site.url, *flags), ("eval", url, site.url), ("similar", url, "a"):
        message = command_refusal(*args, env=site.env)
        assert "download it first" in message and "hush" not in message


def test_of_a_parquet_file_only_the_columns_in_use_are_fetched(site, tmp_path):
    rng = random.Random(1)
    columns = {"x": range(500), "blob": [rng.randbytes(4000).hex() for _ in range(500)]}
    parquet.write_table(pa.table(columns | {"label": [0, 1] * 250}), path := tmp_path / "rows")
    model, site.usual["body"] = tmp_path / "m.safetensors", path.read_bytes()
    flags = ("--ignore=blob", "--numeric=x", "--epochs=1", "--shards=1", "--workers=1")
    run_gradbus("train", "logistic", path, "-o", model, *flags)
    expected = run_gradbus("predict", model, path).stdout
    assert run_gradbus("predict", model, site.url, env=site.env).stdout == expected
    spans = [asked[6:].split("-") for asked in ranges_asked(site) if asked]
    assert 0 < sum(int(last) - int(first) for first, last in spans) < path.stat().st_size / 4


def test_ctrl_c_ends_the_wait_for_a_silent_server(site, tmp_path):
    site.usual["stall"] = True
    command = [BIN / "gradbus", "train", "word2vec", site.url, "-o", tmp_path / "v.bin"]
    with subprocess.Popen(command, env=site.env) as process:
        wait_for(lambda: site.requests, "the request")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE / 6) == -signal.SIGINT


def test_https_checks_certificates_and_redirects(site, tmp_path):
    pem = write_certificate(tmp_path / "site.pem")
    trusting = site.env | {"SSL_CERT_FILE": str(pem)}
    with Site(DATA, pem) as secure:
        assert "SSL_CERT_FILE" in refusal(secure.url, env=site.env)
        site.usual = {"status": 302, "body": b"moved", "headers": {"Location": secure.url}}
        assert joined(site.url.replace("//", "//me:hush@"), env=trusting) == DATA
        assert not any("Authorization" in headers for _, headers in secure.requests)
        secure.plans = [{"status": 302, "headers": {"Location": site.url}}]
        assert "less safe" in refusal(secure.url, env=trusting)


def listing(key, more=""):
    entry = (
        f"<Contents><Key>{key}</Key><ETag>&quot;1&quot;</ETag><Size>{len(DATA)}</Size></Contents>"
    )
    return {"body": f"<ListBucketResult>{entry}{more}</ListBucketResult>".encode()}


TRUNCATED = "<IsTruncated>true</IsTruncated>"
MORE = TRUNCATED + "<NextContinuationToken>a+b=</NextContinuationToken>"


def test_a_listing_follows_its_bucket_to_another_region_and_over_pages(site):
    moved = {"status": 301, "headers": {"x-amz-bucket-region": "eu-north-1"}}
    site.plans = [moved, listing("d/a&amp;b", MORE), listing("d/c") | {"cut": 50}, listing("d/c")]
    assert read("s3://b/d/", env=site.env) == [("s3://b/d/a&b", DATA), ("s3://b/d/c", DATA)]
    assert site.requests[3][0] == "/b?continuation-token=a%2Bb%3D&list-type=2&prefix=d%2F"
    path, headers = site.requests[4]
    assert path == "/b/d/a%26b" and headers["x-amz-security-token"] == "hush2"
    assert "/eu-north-1/s3/" in headers["Authorization"]
    assert "x-amz-security-token" in headers["Authorization"]


@pytest.mark.parametrize(
    "answer, cause",
    [
        (listing("d/a", TRUNCATED), "not a listing"),
        ({"body": listing("d/a")["body"][:-9]}, "not a listing"),
        (listing("d/a", MORE), "repeats a page"),
        (listing("d/_delta_log/0.json"), "Delta Lake"),
        ({"status": 400, "body": b"<E><Code>ExpiredToken</Code><T>hush2</T></E>"}, "ExpiredToken"),
    ],
)
def test_half_a_listing_is_never_taken_for_all(site, answer, cause):
    site.usual = answer
    message = refusal("s3://b/d/", env=site.env)
    assert cause in message and "hush" not in message


@pytest.mark.parametrize(
    "path, region, url",
    [
        ("s3://logs/a b=1/c", "", "https://logs.s3.us-east-1.amazonaws.com/a%20b%3D1/c"),
        ("s3a://a.b/c", "eu-west-1", "https://s3.eu-west-1.amazonaws.com/a.b/c"),
    ],
)
def test_the_address_of_an_object_is_worked_out_offline(path, region, url):
    assert read(path, how="address", env=environment(AWS_REGION=region)) == [(url, b"")]
