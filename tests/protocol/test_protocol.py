"""The scripts in this folder, and the manual's protocol page, against the services themselves."""

import os
import re
import subprocess
import sys

import pytest
from harness import ROOT, Cluster, Script, wait_for

from protocol import play

MANUAL = (ROOT / "docs/reference/protocol.md").read_text()
CLIENT_CODES = {"interrupted", "io_error", "timeout"}
# No request brings these about: they take a full disk, a request that keeps crashing a service, and
# a reshard.
FAULT_CODES = {"disk_full", "failed", "moved"}
# Scripts play without keys. test_keys.py replays them with one.
KEY_CODES = {"permission_denied"}
# Only our own programs use these, so the manual leaves them out and any release may change them.
INTERNAL = {
    "every service": "sync read_view close_view",
    "the merger": """
        submit_job pause_job fail_job lease leave worker_heartbeat claim_copy expire_member exchange
        checkpoint export load_model load_row_names commit_restore abort_restore
        plan_shard_restore begin_shard_restore end_shard_restore
        label_objects begin_rebuild recall_object end_rebuild take_digest compare_digest
        open_files close_files post_stage lease_stage end_stage curves notes write_notes
        advance_move note_removal group set_replicas
        register_shard shard_heartbeat shard_synced shard_answered readmitted rehearsed""",
    "a shard": """
        join create_slice drop_slice rehearse psf_read psf_write set_lr set_step load_rows
        open_view open_export read_export close_export hold_writes release_writes
        get_defaults label_slices inventory erase_files take_digest compare_digest
        put_block read_blocks remove_blocks sync_blocks exchange close_rounds
        move move_status hand_over move_in move_work
        changes track_changes close_eras""",
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shards=3, durable=True) as cluster:
        yield cluster.start()


@pytest.fixture(scope="module")
def lone_merger(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("lone")) as cluster:
        yield cluster.merger.start()


def play_everywhere(path, services):
    runs = [play.play(path.read_text(), service.endpoint, path.name) for service in services]
    return set().union(*filter(None, runs))


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.M | re.S)


def section(title):
    return re.search(rf"^#+ {title}\n(.*?)^## ", MANUAL, re.M | re.S)[1]


def rows(text):
    """The tables' rows that start with a name: the name, and the next cell."""
    return dict(re.findall(r"^\| `(\w+)`[^|]*\| ?([^|]*?) ?\|", text, re.M))


def operations(*sources):
    text = "".join((ROOT / source).read_text() for source in sources)
    tables = "".join(re.findall(r"gb_op \w+\[\] = \{(.*?)^\};", text, re.M | re.S))
    return set(re.findall(r'\{"(\w+)"', tables))


def codes():
    text = (ROOT / "common/base/error.c").read_text()
    return set(re.findall(r'\[GB_\w+\] = "(\w+)"', text)) - {"ok"}


@pytest.mark.parametrize("path", play.SCRIPTS, ids=lambda path: path.stem)
def test_script_passes_and_leaves_nothing_behind(shared, lone_merger, path):
    assert play_everywhere(path, [shared.merger, shared.shards[1], lone_merger])
    status = shared.call("status")
    assert (status["objects"], status["workers"], status["sessions"]) == ([], [], 0)
    for shard in shared.shards:
        with Script(shard.endpoint) as call:
            wait_for(lambda: not call("status")["slices"], "the slices to be dropped")
            assert call("status")["sessions"] == 0


def test_scripts_cover_every_operation_and_code(shared, lone_merger):
    services = [shared.merger, shared.shards[0], lone_merger]
    seen = set().union(*(play_everywhere(path, services) for path in play.SCRIPTS))
    wanted = {("error", code) for code in codes() - CLIENT_CODES - FAULT_CODES - KEY_CODES}
    for role in ("merger", "shard"):
        wanted |= {
            (role, op) for op in operations("common/server/dispatch.c", f"services/{role}/{role}.c")
        }
    assert wanted - seen == set()


@pytest.mark.parametrize(
    ("title", "source"),
    [
        ("every service", "common/server/dispatch.c"),
        ("the merger", "services/merger/merger.c"),
        ("a shard", "services/shard/shard.c"),
    ],
)
def test_manual_lists_the_public_operations(title, source):
    tables = re.split("### (?:Events|The partition map)", section(f"Operations of {title}"))[0]
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^\| (`[^|]*)", tables, re.M)))
    assert sorted([*listed, *INTERNAL[title].split()]) == sorted(operations(source))


def test_manual_lists_the_codes_and_limits(shared):
    retry = {code: "yes" if code in play.RETRYABLE else "no" for code in codes()}
    assert rows(section("Errors")) == retry
    limits = {name: int(value) for name, value in rows(section("Limits")).items()}
    assert limits == shared.call("hello")["limits"]


def test_manual_examples_run(shared):
    played = [play.play(text, shared.endpoint) for text in examples("script")]
    assert played and all(played)
    done = subprocess.run(
        [sys.executable, "-c", examples("python")[0]],
        env=os.environ | {"GRADBUS_MERGER": shared.endpoint},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == "{'result': 11.0}\n"


def test_keys_are_on_the_shards_that_the_manual_says(shared):
    example = {}
    exec(examples("python")[1], example)
    keys = [*example["VECTORS"], *range(5, 2**64, 2**57 + 12345)]
    matrix = shared.call("create_matrix", name="keys", rows=1, sparse=True)
    shared.call("set", name="keys", rows=[0], cols=keys, values=[1] * len(keys))
    for part, shard in enumerate(matrix["map"]["shards"]):
        with Script(shared.shards[shard].endpoint) as call:
            held = call("entries", object=matrix["object"], row=0)["cols"]
        assert set(held) == {k for k in keys if matrix["map"]["slots"][example["slot"](k)] == part}
    shared.call("drop", name="keys")


@pytest.mark.parametrize(
    "expectation",
    ['< {"role": "shard"}', '< {"role": null}', '< {"nothing": "*"}', "! not_found", "<< {}"],
)
def test_runner_reports_a_wrong_reply_and_still_cleans_up(shared, tmp_path, expectation):
    wrong = tmp_path / "wrong.script"
    wrong.write_text(
        f'> {{"op": "create_model", "name": "@m"}}\n> {{"op": "hello"}}\n{expectation}'
    )
    scripts = [wrong, play.SCRIPTS[0].with_name("envelope.script")]
    command = [sys.executable, play.__file__, shared.endpoint, *scripts]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert re.fullmatch(r"FAILED wrong.script:3: .*\npassed envelope.script\n", done.stdout)
    assert shared.call("list")["objects"] == []
