"""A job on `train`'s own cluster outlasts its services, and with --resume the command itself."""

import contextlib
import json
import resource
import shutil
import signal
import socket
import stat
import subprocess

import psutil
import pytest
from gensim.models import KeyedVectors
from harness import wait_for
from interrupted import ALONE, KINDS, OFTEN, Run, arguments_for, jobs_of, train, write_rows
from texts import topic_purity

ENDLESS = "--epochs=1000000"
RARELY = "--save-every=1000"


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """For a kind: its arguments, and the model of an undisturbed run that saves nothing."""
    made = {}

    def job(kind):
        if kind not in made:
            folder = tmp_path_factory.mktemp(kind)
            arguments = [*arguments_for(kind, folder), *ALONE]
            made[kind] = arguments, train(folder, *arguments, RARELY).model
        return made[kind][0], made[kind][1].read_bytes()

    return job


@pytest.fixture
def endless(tmp_path):
    return [*arguments_for("word2vec", tmp_path), *ALONE, ENDLESS]


def cut_off_once_saved(folder, *arguments, stop=signal.SIGINT, **options):
    with Run(folder, *arguments, *OFTEN, **options) as run:
        run.wait_for_save()
        run.cut_off(stop)
    return run


def tasks_done(run):
    return sum(job["tasks_done"] for job in jobs_of(run))


@pytest.mark.parametrize(
    ("kind", "stop"),
    list(zip(KINDS, ["SIGKILL", "SIGHUP", "SIGTERM", "SIGKILL", "SIGINT"], strict=True)),
)
def test_a_resumed_run_writes_the_bytes_of_an_undisturbed_one(jobs, tmp_path, kind, stop):
    arguments, expected = jobs(kind)
    run = cut_off_once_saved(tmp_path, *arguments, stop=getattr(signal, stop))
    assert not run.model.exists() and not list(run.temporary.iterdir())  # as after a reboot
    assert stop == "SIGKILL" or "run the same command with --resume" in run.log
    record = run.record()
    resumed = train(tmp_path, *arguments, "--resume", "--json")
    share = json.loads(resumed.output)["resumed_at"]
    assert 0 < share == record["tasks_done"] / record["tasks"] < 1
    assert resumed.model.read_bytes() == expected
    assert not resumed.saves.exists()


@pytest.mark.parametrize("kind", ["word2vec", "mlp", "fm"])
def test_a_run_from_an_earlier_model_resumes_from_that_model_only(jobs, tmp_path, kind):
    arguments, earlier = jobs(kind)
    start = tmp_path / "start.safetensors"
    start.write_bytes(earlier)
    arguments = [*arguments, "--init-from", start]
    expected = train(tmp_path, *arguments, RARELY, name="whole.safetensors").model.read_bytes()
    cut_off_once_saved(tmp_path, *arguments)
    start.write_bytes(earlier[:-4] + bytes([earlier[-4] ^ 1]) + earlier[-3:])
    assert "--init-from" in train(tmp_path, *arguments, "--resume", code=1).log
    start.write_bytes(earlier)
    assert train(tmp_path, *arguments, "--resume").model.read_bytes() == expected


@pytest.mark.parametrize(("kind", "role"), [("line", "shard"), ("mlp", "merger"), ("fm", "shard")])
def test_a_killed_service_is_restarted_and_the_model_is_the_same(jobs, tmp_path, kind, role):
    arguments, expected = jobs(kind)
    with Run(tmp_path, *arguments, *OFTEN) as run:
        run.wait_for_save()
        victim = run.kill_service(role)
        assert f"(process {victim.pid}) was ended by signal 9" in run.finish()
    assert run.model.read_bytes() == expected
    assert not run.saves.exists()


@pytest.mark.parametrize("kind", ["word2vec", "logistic"])
def test_a_service_that_is_killed_before_any_save_point_is_restarted(jobs, tmp_path, kind):
    arguments, expected = jobs(kind)
    with Run(tmp_path, *arguments, RARELY) as run:
        run.wait_for(lambda: tasks_done(run), "training")
        run.kill_service("shard")
        assert "go on from 0%" in run.finish()
    assert run.model.read_bytes() == expected


def test_services_that_are_killed_while_the_input_is_read_are_restarted(jobs, tmp_path):
    (kind, text, *flags), expected = jobs("word2vec")
    with Run(tmp_path, kind, "-", *flags, stdin=subprocess.PIPE) as run:
        for role in "worker", "shard", "merger":
            run.kill_service(role)
        run.process.stdin.write(text.read_bytes())
        run.finish()
    assert run.model.read_bytes() == expected


def test_a_shard_that_is_killed_while_the_model_is_written_is_restarted(jobs, tmp_path):
    arguments, expected = jobs("word2vec")
    with Run(tmp_path, *arguments, RARELY) as run:
        run.wait_for(lambda: tasks_done(run), "training")
        run.process.send_signal(signal.SIGSTOP)
        run.wait_for(lambda: jobs_of(run)[0]["state"] == "done", "the job to end")
        run.services("shard")[0].suspend()
        run.process.send_signal(signal.SIGCONT)
        run.wait_for(lambda: "Stopped after" in run.log, "the writing to begin")
        run.kill_service("shard")
        assert run.finish().count("Stopped after") == 2
    assert run.model.read_bytes() == expected


def test_several_workers_reach_a_good_model_through_kills_and_a_resume(tmp_path):
    arguments = [*arguments_for("word2vec", tmp_path), "--shards=2", "--workers=2", *OFTEN]
    with Run(tmp_path, *arguments, name="m.bin") as run:
        saved = run.wait_for_save()
        run.kill_service("merger")
        run.wait_for(lambda: "cluster again" in run.log, "the restart")
        run.wait_for_save(max(saved, run.record()["tasks_done"]))
        run.cut_off()
    with Run(tmp_path, *arguments, "--resume", "--shards=1", "--workers=1", name="m.bin") as run:
        run.wait_for_save(run.record()["tasks_done"])
        run.kill_service("worker")
        assert "Starting it again" in run.finish()
    assert topic_purity(KeyedVectors.load_word2vec_format(run.model, binary=True)) == 1


@pytest.mark.parametrize("role", ["shard", "worker"])
def test_a_service_that_keeps_dying_ends_the_run_with_its_progress_kept(endless, tmp_path, role):
    saved = cut_off_once_saved(tmp_path, *endless).record()["tasks_done"]
    with Run(tmp_path, *endless, "--resume", RARELY) as run:

        def gives_up():
            with contextlib.suppress(psutil.NoSuchProcess):
                for service in run.services(role)[:1]:
                    service.kill()
            return run.process.poll() is not None

        wait_for(gives_up, "the run to end")
        errors = run.finish(1)
    assert "keeps dying" in errors and "--resume" in errors
    assert run.record()["tasks_done"] >= saved


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_at_once_and_for_the_owner_only(endless, tmp_path, stop):
    with Run(tmp_path, *endless, RARELY, umask=0) as run:
        done = run.wait_for(lambda: tasks_done(run), "training")
        (scratch,) = run.temporary.iterdir()
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
        assert not run.saves.exists()
        run.cut_off(stop)
    assert run.record()["tasks_done"] >= done
    assert stat.S_IMODE(run.saves.stat().st_mode) == 0o700


def test_save_points_are_taken_by_default(endless, tmp_path):
    with Run(tmp_path, *endless) as run:
        run.wait_for_save(run.wait_for_save())
        run.wait_for(lambda: len(list(run.saves.iterdir())) == 2, "the older one to go")


def test_a_second_ctrl_c_leaves_without_saving(endless, tmp_path):
    with Run(tmp_path, *endless, RARELY, "--timeout=1000") as run:
        run.wait_for(lambda: tasks_done(run), "training")
        shard = run.services("shard")[0]
        shard.suspend()
        run.process.send_signal(signal.SIGINT)
        run.wait_for(lambda: "Saving" in run.log, "the saving to begin")
        run.cut_off()
    assert not run.saves.exists() and not shard.is_running()


def test_ctrl_z_stops_the_services_too(endless, tmp_path):
    with Run(tmp_path, *endless) as run:
        run.wait_for(lambda: tasks_done(run), "training")
        both = [psutil.Process(run.process.pid), run.services("worker")[0]]
        run.process.send_signal(signal.SIGTSTP)
        wait_for(lambda: all(p.status() == psutil.STATUS_STOPPED for p in both), "them to stop")
        run.process.send_signal(signal.SIGCONT)
        done = tasks_done(run)
        run.wait_for(lambda: tasks_done(run) > done, "training to go on")


def test_resume_names_what_differs_and_keeps_the_progress(tmp_path):
    kind, rows, *flags = arguments = [*arguments_for("logistic", tmp_path), *ALONE, ENDLESS]
    before = cut_off_once_saved(tmp_path, *arguments).record()

    def refusal(*words):
        run = train(tmp_path, *words, "--resume", code=1)
        assert run.record() == before and "can't resume" in run.log
        return run.log

    assert "it had --seed 1, not 2" in refusal(*arguments, "--seed=2")
    assert "it had no --lr" in refusal(*arguments, "--lr=0.1")
    assert "it had --label y, not x" in refusal(*arguments, "--label=x")
    assert "it had --epochs, which this run lacks" in refusal(kind, rows, "--label=y", *flags[2:-1])
    assert "it was 'train logistic'" in refusal("fm", rows, *flags)
    assert "it had no input 2" in refusal(*arguments, rows)
    other = write_rows(tmp_path / "other.csv", 10, 3)
    assert f"--valid ({other}," in refusal(*arguments, "--valid", other)
    text = rows.read_text()
    rows.write_text(text.replace(",0\n", ",1\n", 1))
    assert f"other data in input 1 ({rows})" in refusal(*arguments)

    moved = tmp_path / "moved.csv"
    moved.write_text(text)
    with Run(tmp_path, kind, moved, *flags, "--resume", *OFTEN) as run:
        run.wait_for_save(before["tasks_done"])


def test_a_pipe_must_bring_the_same_data_again(jobs, tmp_path):
    (kind, text, *flags), expected = jobs("word2vec")

    @contextlib.contextmanager
    def piped(data, *more):
        with Run(tmp_path, kind, "-", *flags, *more, stdin=subprocess.PIPE) as run:
            with run.process.stdin as pipe:
                pipe.write(data)
            run.process.stdin = None
            yield run

    with piped(text.read_bytes(), *OFTEN) as run:
        run.wait_for_save()
        run.cut_off()
    with piped(text.read_bytes()[:-100], "--resume") as run:
        assert "other data in input 1 (standard input)" in run.finish(1)
    with piped(text.read_bytes(), "--resume") as run:
        assert "Resuming at" in run.finish()
    assert run.model.read_bytes() == expected


def test_a_run_without_resume_never_drops_progress_in_silence(jobs, tmp_path):
    arguments, expected = jobs("mlp")
    run = cut_off_once_saved(tmp_path, *arguments)
    record = run.record()
    (run.saves / "progress.json").write_text(json.dumps(record | {"seconds": 7200.0}))
    assert "holds 120 min" in train(tmp_path, *arguments, code=1).log
    assert run.record()["checkpoint"] == record["checkpoint"]
    (run.saves / "progress.json").write_text(json.dumps(record | {"seconds": 3.0}))
    assert "Starting over, which replaces the 3 s" in train(tmp_path, *arguments).log
    assert run.model.read_bytes() == expected and not run.saves.exists()
    assert "starts from the beginning" in train(tmp_path, *arguments, "--resume").log


def test_an_unfinished_save_point_is_ignored_and_a_damaged_one_is_named(jobs, tmp_path):
    arguments, expected = jobs("line")
    run = cut_off_once_saved(tmp_path, *arguments)
    (checkpoint,) = run.saves.glob("checkpoint-*")
    for path in checkpoint / "shard-0", run.saves / "progress.json":
        whole = path.read_bytes()
        path.write_bytes(whole[:-9])
        assert str(path) in train(tmp_path, *arguments, "--resume", code=1).log
        path.write_bytes(whole)
    path.write_text(json.dumps(run.record() | {"tasks_done": None}))
    assert "'tasks_done' is missing" in train(tmp_path, *arguments, "--resume", code=1).log
    path.write_text(json.dumps(run.record() | {"format": 9}))
    assert f"{path} has format 9" in train(tmp_path, *arguments, "--resume", code=1).log
    path.write_bytes(whole)
    (shutil.copytree(checkpoint, run.saves / "checkpoint-1") / "shard-1").write_bytes(b"GB")
    assert train(tmp_path, *arguments, "--resume").model.read_bytes() == expected
    assert not run.saves.exists()


def test_training_goes_on_and_keeps_its_save_point_while_the_disk_is_full(endless, tmp_path):
    with Run(tmp_path, *endless, *OFTEN) as run:
        run.wait_for_save()
        unlimited = resource.RLIM_INFINITY
        resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (4000, unlimited))
        run.wait_for(lambda: "can't be saved" in run.log, "the warning")
        saved, done = run.record()["tasks_done"], tasks_done(run)
        run.wait_for(lambda: tasks_done(run) > done + 2, "training to go on")
        assert "latest progress can't be saved" in run.cut_off()
    with Run(tmp_path, *endless, "--resume", *OFTEN) as run:
        run.wait_for_save(saved)
        assert "Resuming at" in run.log


def test_two_runs_share_a_folder_but_not_an_output(jobs, endless, tmp_path):
    with Run(tmp_path, *endless, *OFTEN) as first:
        saved = first.wait_for_save()
        arguments, expected = jobs("word2vec")
        other = train(tmp_path, *arguments, *OFTEN, name="other.safetensors")
        assert other.model.read_bytes() == expected
        assert "another run is training" in train(tmp_path, *endless, "--resume", code=1).log
        first.wait_for_save(saved)


def test_the_prepared_data_that_a_power_loss_left_is_removed_by_its_own_run_only(endless, tmp_path):
    with Run(tmp_path, *endless, *OFTEN) as run:
        run.wait_for_save()
        (scratch,) = run.temporary.iterdir()
        run.cut_off()
    scratch.mkdir()
    shutil.copytree(run.saves, tmp_path / "copy.safetensors.resume")
    train(tmp_path, *endless, "--resume", "--seed=2", name="copy.safetensors", code=1)
    assert scratch.exists()
    with Run(tmp_path, *endless, "--resume") as run:
        run.wait_for(lambda: "Resuming" in run.log, "the resume")
        assert not scratch.exists()


def test_a_service_that_refuses_to_start_is_not_tried_again(endless, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = train(tmp_path, *endless, f"--http=127.0.0.1:{taken.getsockname()[1]}", code=1)
    assert "already in use" in run.log and "again" not in run.log
