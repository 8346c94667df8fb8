"""The files of jobs are on every copy of a shard."""

import shutil

import pytest
from harness import Script, wait_for
from interrupted import Run, arguments_for
from replicated import ReplicatedCluster


@pytest.fixture
def pair(tmp_path):
    with ReplicatedCluster(tmp_path / "cluster", 1) as cluster:
        yield cluster.start()


def job_files(copy):
    return list(copy.flags["data_dir"].glob("files-*"))


def lose_primary(cluster):
    """With its directory. It comes back empty, and catches up."""
    primary, _ = cluster.wait_until_in_sync(0)
    primary.kill()
    shutil.rmtree(primary.flags["data_dir"])
    cluster.wait_until_in_sync(0)
    primary.start()
    cluster.wait_until_in_sync(0)


@pytest.mark.heavy
def test_a_job_goes_on_through_the_loss_of_each_copy(pair, tmp_path):
    def train(name, meanwhile):
        arguments = [*arguments_for("fm", tmp_path), "--merger", pair.endpoint]
        with Run(tmp_path, *arguments, name=name) as run:
            run.wait_for(lambda: "is training '" in run.log, "the job")
            meanwhile()  # no worker has the files in its cache yet
            worker = pair.add_worker().start(threads=1)
            run.finish()
        assert worker.stop() == 0
        return run.model.read_bytes()

    calm = train("calm.safetensors", lambda: None)
    assert train("hit.safetensors", lambda: [lose_primary(pair) for _ in range(2)]) == calm
    wait_for(lambda: not any(map(job_files, pair.shards)), "both copies to erase the files")


def blocks(copy, *names):
    with Script(copy.endpoint) as call:
        reply = call("read_blocks", files=7, names=names, ranges=[0, 0, 99] * len(names))
    return reply["sizes"], reply["data"]


@pytest.mark.parametrize(
    "files", ["torn", *(pytest.param(each, marks=pytest.mark.heavy) for each in ("whole", "gone"))]
)
def test_a_replay_ends_with_the_same_blocks_whatever_reached_the_disk(pair, files):
    primary, follower = pair.wait_until_in_sync(0)
    pair.call("open_files", files=7)
    with Script(primary.endpoint) as call:
        for name, generation in ("old", 0), ("twice", 0), ("removed", 0), ("twice", 1):
            data = [generation + 1] * 8
            call("put_block", files=7, file=name, block=0, generation=generation, data=data)
        call("remove_blocks", files=7, file="removed")
    follower.kill()
    (path,) = job_files(follower)
    size = path.stat().st_size
    if files == "torn":
        path.write_bytes(path.read_bytes().replace(bytes([1] * 8), bytes(8)))
    elif files == "gone":
        path.unlink()
    follower.start()
    pair.wait_until_in_sync(0)
    assert primary.stop() == 0
    pair.wait_until_in_sync(0)
    assert blocks(follower, "old", "twice", "removed") == ([8, 8, -1], [1] * 8 + [2] * 8)
    assert path.stat().st_size <= 2 * size


def test_a_shard_without_copies_journals_no_blocks(new_cluster):
    cluster = new_cluster(shards=1, durable=True).start()
    cluster.call("open_files", files=7)
    with Script(cluster.shards[0].endpoint) as call:
        call("put_block", files=7, file="rows", block=0, data=[1] * 100_000)
        assert call("status")["storage"]["journal_bytes"] < 10_000
