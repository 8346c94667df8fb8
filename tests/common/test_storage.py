"""Each fault of a data directory gets its own answer, from the real shard and the real merger."""

import os
import resource
import signal

import psutil
import pytest
from disk import watch
from harness import BUILD, Refused, Script, free_endpoint, is_running, persist, wait_for

WIDTH = 50


class Subject:
    """One service of a one-shard cluster, and a count that it keeps."""

    def __init__(self, cluster, role):
        self.cluster, self.role = cluster, role
        self.service = cluster.merger if role == "merger" else cluster.shards[0]
        self.disk = watch(self.service)

    def start(self, **flags):
        self.service.flags.update(flags)
        self.cluster.start()
        made = self.cluster.call("create_matrix", name="counts", rows=1, cols=WIDTH, dtype="int64")
        self.cluster.call("create_model", name="net", weights=[[0] * WIDTH])
        self.cells = {"object": made["object"], "rows": [0]}
        return self

    def call(self, op, **fields):
        with Script(self.service.endpoint) as script:
            return script(op, **fields)

    def change(self):
        if self.role == "shard":
            return {"op": "increment", "values": [1] * WIDTH, **self.cells}
        return {"op": "merge", "name": "net", "error": 1, "updates": [[1] * WIDTH]}

    def add(self, times=1):
        with Script(self.service.endpoint) as script:
            for _ in range(times):
                persist(script, **self.change())

    def count(self):
        if self.role == "shard":
            values = self.call("get", **self.cells)["values"]
        else:
            values = self.call("lookup", name="net", contents=True)["weights"][0]
        assert values == [values[0]] * WIDTH
        return values[0]

    def storage(self):
        return self.call("status")["storage"]

    def newest(self, kind):
        return max(self.disk.path.glob(f"{kind}-*"))

    def contents(self):
        return {file.name: file.read_bytes() for file in self.disk.path.iterdir()}

    def refusal_to_start(self, **flags):
        """The last line of the log. The directory must stay as it is."""
        before = self.contents()
        assert self.service.start(**flags).wait() == 1
        assert self.contents() == before
        return self.service.log.splitlines()[-1]

    def follow_advice(self, complaint):
        """Runs the command that the complaint quotes, and starts the service."""
        assert os.system(complaint.split("`")[1]) == 0
        self.service.start()

    def accept_loss(self):
        """A shard that has given up records is lost until it is readmitted."""
        if self.role == "shard":
            wait_for(lambda: "gradbus readmit" in self.service.log, "the merger to refuse it")
            assert self.cluster.call("readmit", shard=0)["dropped"] == []


@pytest.fixture(params=["shard", "merger"])
def subject(request, new_cluster):
    return Subject(new_cluster(shards=1, durable=True), request.param)


@pytest.fixture
def shard(new_cluster):
    return Subject(new_cluster(shards=1, durable=True), "shard")


def test_sigterm_saves_and_the_next_start_replays_nothing(subject):
    subject.start().add(5)
    assert subject.service.stop() == 0
    subject.service.start()
    assert (subject.count(), subject.storage()["replayed_records"]) == (5, 0)


def test_a_restart_need_not_wait_for_the_killed_process(subject):
    subject.start().add(5)
    old = subject.service.process
    old.send_signal(signal.SIGSTOP)  # so that it surely still holds its port and its lock
    subject.service.start()
    wait_for(lambda: psutil.Process(subject.service.process.pid).num_threads() > 1, "a socket")
    old.kill()
    old.wait()
    assert subject.count() == 5


def test_a_torn_tail_is_cut_with_a_warning(subject):
    subject.start().add(5)
    subject.service.kill()
    journal = subject.newest("journal")
    os.truncate(journal, journal.stat().st_size - 7)
    subject.service.start()
    assert subject.count() == 4
    assert f"warning: {journal} has a torn tail" in subject.service.log
    subject.add()
    subject.service.kill()
    subject.service.start()
    assert subject.count() == 5


def test_damage_stops_the_start_and_its_advice_leads_to_the_last_good_state(subject):
    subject.start().add(3)
    journal = subject.newest("journal")
    offset = journal.stat().st_size
    subject.add(3)
    subject.service.kill()
    damaged = bytearray(journal.read_bytes())
    damaged[offset + 80] ^= 1
    journal.write_bytes(damaged)
    complaint = subject.refusal_to_start()
    assert f"{journal} is damaged at byte {offset}" in complaint
    subject.follow_advice(complaint)
    subject.accept_loss()
    assert subject.count() == 3
    assert next(subject.disk.path.glob(f"damaged-*/{journal.name}")).read_bytes() == damaged


def test_a_truncated_snapshot_is_named_and_recovered_from_without_loss(subject):
    subject.start().add(5)
    subject.service.stop()
    snapshot = subject.newest("snapshot")
    os.truncate(snapshot, snapshot.stat().st_size // 2)
    complaint = subject.refusal_to_start()
    assert f"{snapshot} is truncated" in complaint
    subject.follow_advice(complaint)
    assert subject.count() == 5


def test_a_kill_during_a_background_snapshot_loses_nothing(subject):
    subject.start(journal_budget="256K")
    added = 0
    with subject.disk.stall_snapshot as stall:
        while not stall.has_caught():
            subject.add(20)
            added += 20
        (writer,) = psutil.Process(subject.service.process.pid).children()
        subject.service.kill()
        wait_for(lambda: not is_running(writer), "the snapshot's writer to die with the service")
    subject.service.start()
    assert subject.count() == added


def test_kills_during_the_last_snapshot_and_the_replay_lose_nothing(subject):
    subject.start().add(400)
    with subject.disk.stall_snapshot as stall:
        subject.service.process.terminate()
        wait_for(stall.has_caught, "the snapshot")
        subject.service.kill()
    for _ in range(3):
        with subject.disk.stall_replay as stall:
            subject.service.start()
            wait_for(stall.has_caught, "the replay")
            subject.service.kill()
    subject.service.start()
    assert (subject.count(), subject.storage()["set_aside_records"]) == (400, 0)
    assert not list(subject.disk.path.glob("*.part"))


def test_changes_wait_at_the_budget_while_reads_go_on(subject):
    subject.start(journal_budget="64K")
    added = 0
    with subject.disk.stall_snapshot, pytest.raises(Refused, match="snapshot") as refusal:
        while added < 1000:
            subject.call(**subject.change())
            added += 1
    assert refusal.value.retry
    assert subject.count() == added
    subject.add()
    assert subject.count() == added + 1


def test_a_full_disk_refuses_changes_serves_reads_and_recovers(subject):
    subject.start().add(2)
    with subject.disk.full:
        for _ in range(2):
            with pytest.raises(Refused, match="disk_full.*No space left") as refusal:
                subject.call(**subject.change())
            assert refusal.value.retry
            assert subject.count() == 2
            subject.service.kill()
            subject.service.start()
    subject.add()
    subject.service.kill()
    subject.service.start()
    assert subject.count() == 3


def test_a_save_under_a_file_size_limit_is_reported_and_harms_nothing(shard):
    shard.start().add(2)
    shard.cluster.call("create_matrix", name="big", rows=1, cols=100_000, dtype="int64")
    shard.cluster.call("psf", name="big", function="fill", args=[0, 7])
    resource.prlimit(shard.service.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert shard.service.stop() == 1
    assert "File too large" in shard.service.log
    shard.service.start()
    assert shard.count() == 2


def test_a_failed_sync_ends_the_service_before_it_acknowledges(subject):
    subject.start(sync="always").add(2)
    with subject.disk.fail_sync, Script(subject.service.endpoint) as script:
        script.send(**subject.change())
        assert subject.service.wait() == 1
        assert not script.socket.poll(0)
    assert "can't sync" in subject.service.log


def test_a_directory_in_use_is_refused(shard):
    shard.start().add()
    first, endpoint = shard.service.process, shard.service.endpoint
    complaint = shard.refusal_to_start(listen=free_endpoint())
    shard.service.process, shard.service.flags["listen"] = first, endpoint
    assert f"{shard.disk.path} is in use" in complaint
    assert shard.count() == 1


def test_the_directory_of_another_service_is_refused(shard):
    shard.start().add()
    shard.cluster.stop()
    assert "belongs to shard 0, not to shard 1" in shard.refusal_to_start(id=1)
    assert shard.cluster.merger.start(data_dir=shard.disk.path).wait() == 1
    assert "belongs to shard 0, not to merger" in shard.cluster.merger.log


def test_the_directory_of_another_cluster_is_refused(shard, new_cluster):
    shard.start().add()
    shard.service.stop()
    other = new_cluster(shards=1)
    other.merger.start()
    other.call("create_model", name="theirs", weights=[[0.0]])
    assert "another cluster" in shard.refusal_to_start(merger=other.endpoint)
    shard.service.start(merger=shard.cluster.endpoint)
    assert shard.count() == 1


def plugin(version):
    return BUILD / f"tests/support/fragile_plugin_{version}.so"


def test_a_function_that_keeps_crashing_is_set_aside_and_reported(shard):
    shard.service.env["ASAN_OPTIONS"] += ":handle_abort=0"
    shard.start(plugin=plugin(1)).add(2)
    with Script(shard.cluster.endpoint) as client:
        client.send("psf", name="counts", function="crash", args=[0])
        assert shard.service.wait() == -signal.SIGABRT
        assert shard.service.start().wait() == -signal.SIGABRT
        shard.service.start()
        assert "set aside" in client.receive()["error"]["message"]
    assert "crashed the service 2 times, and is set aside" in shard.service.log
    shard.add()
    shard.service.kill()
    shard.service.start()
    assert (shard.count(), shard.storage()["set_aside_records"]) == (3, 1)


@pytest.fixture
def bumped(shard):
    """Killed with a call of the plugin's first version in its journal."""
    shard.start(plugin=plugin(1))
    shard.cluster.call("psf", name="counts", function="bump", args=[0])
    shard.add(10)
    shard.service.kill()
    return shard


def test_a_changed_plugin_waits_until_there_is_nothing_to_replay(bumped):
    assert "version 1 of 'bump'" in bumped.refusal_to_start(plugin=plugin(2))
    assert "'bump'" in bumped.refusal_to_start(plugin=None)
    bumped.service.start(plugin=plugin(1))
    assert bumped.count() == 11
    assert bumped.service.stop() == 0
    bumped.service.start(plugin=plugin(2))
    assert bumped.count() == 11


def test_calls_of_a_plugin_that_is_gone_can_be_given_up(bumped):
    bumped.follow_advice(bumped.refusal_to_start(plugin=None))
    bumped.accept_loss()
    assert (bumped.count(), bumped.storage()["set_aside_records"]) == (10, 1)
