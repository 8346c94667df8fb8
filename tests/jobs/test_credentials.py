"""Whatever a job stores or prints, the credentials for its input are not in it."""

import os
import signal

import pytest
from interrupted import ALONE, OFTEN, Run, arguments_for, train
from web import Site, environment

KEYS = {
    "AWS_ACCESS_KEY_ID": "hushid",
    "AWS_SECRET_ACCESS_KEY": "hush1",
    "AWS_SESSION_TOKEN": "hush2",
}


@pytest.fixture
def job(request, tmp_path_factory, monkeypatch):
    """The arguments of a job that reads the same file from S3 and from a URL with secrets."""
    kind, path, *_ = arguments_for(request.param, tmp_path_factory.mktemp("input"))
    with Site(path.read_bytes()) as site:
        for name in set(os.environ) - set(environment()):
            monkeypatch.delenv(name)
        for name, value in (KEYS | {"AWS_ENDPOINT_URL": site.url}).items():
            monkeypatch.setenv(name, value)  # for the workers too
        url = site.url.replace("//", "//me:hush3@") + "/rows?signature=hush4"
        valid = ["--valid", url] if kind in ("logistic", "mlp") else []
        yield [kind, "s3://logs/rows", url, *valid]
        assert any("hush4" in path for path, _ in site.requests)


def telling(folder):
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert files
    return [path for path, content in files.items() if b"hush" in content]


@pytest.mark.parametrize("job", ["logistic"], indirect=True)
def test_not_in_a_save_point(job, tmp_path):
    with Run(tmp_path, *job, *ALONE, *OFTEN, "--epochs=100000") as run:
        run.wait_for_save()
        run.cut_off(signal.SIGINT)
    assert "s3://logs/rows" in (run.saves / "progress.json").read_text()
    assert telling(tmp_path) == []


@pytest.mark.parametrize("job", ["word2vec", "line", "mlp", "logistic"], indirect=True)
def test_not_in_a_journal_a_log_or_the_model(job, new_cluster, tmp_path):
    cluster = new_cluster(shards=1, workers=1, durable=True).start()
    train(tmp_path, *job, "--epochs=1", "--keep", "--name=kept", "--merger", cluster.endpoint)
    assert telling(tmp_path) + telling(cluster.folder) == []
