"""Jobs and leases, with scripts playing the workers."""

import pytest
from harness import Refused, Script, wait_for


@pytest.fixture
def cluster(new_cluster):
    return new_cluster(shards=1, durable=True).start()


@pytest.fixture(params=["undisturbed", "kill", "stop"])
def restart(request, cluster):
    """Brings the merger back from its journal, or from its snapshot, or leaves it alone."""

    def act():
        if request.param != "undisturbed":
            assert not getattr(cluster.merger, request.param)()
            cluster.merger.start()

    return act


def submit(cluster, name, tasks, owns=(), **rules):
    model = cluster.call("create_model", name=name, weights=[[0]], **rules)["object"]
    fields = {"kind": "demo", "settings": {"input": name}, "owns": [model, *owns]}
    return cluster.call("submit_job", model=model, tasks=tasks, **fields)["job"]


def lease(cluster, worker, finished=None, **fields):
    """The worker's next task as {job, task}, or None."""
    reply = cluster.call("lease", worker=worker, finished=finished, **fields)
    return {"job": reply["job"], "task": reply["task"]} if reply else None


def progress(cluster, job):
    report = cluster.call("job", job=job)
    return report["state"], report["tasks_done"], report["active_workers"]


def test_each_task_is_done_once(cluster, restart):
    job = submit(cluster, "m", tasks=10)
    held = {worker: lease(cluster, worker) for worker in "abc"}
    done = []
    while any(held.values()):
        for worker, task in held.items():
            if task:
                done.append(task["task"])
                held[worker] = lease(cluster, worker, task)
        restart()
    assert sorted(done) == list(range(10))
    assert progress(cluster, job) == ("done", 10, 0)
    assert cluster.names() == ["m"]
    events = cluster.call("events")["events"]
    assert [event["number"] for event in events] == list(range(1, len(events) + 1))
    assert [event["tasks_done"] for event in events if event["event"] == "job"] == list(range(11))


def test_an_error_that_comes_with_a_task_is_merged(cluster, restart):
    job = submit(cluster, "m", tasks=3)
    second = lease(cluster, "a", lease(cluster, "a") | {"error": 2, "unsynced": True})
    lease(cluster, "a", second | {"error": 0.5})
    restart()
    report = cluster.call("job", job=job)
    assert (report["merges"], report["last_error"]) == (2, 0.5)


def test_a_slow_worker_gets_none_of_the_last_tasks_while_others_work(cluster):
    job = submit(cluster, "m", tasks=8)
    lag = {"job": job, "tasks": 3}
    lease(cluster, "a"), lease(cluster, "b")
    taken = lease(cluster, "slow", lag=lag)
    assert taken == {"job": job, "task": 2}
    assert lease(cluster, "slow", taken, lag=lag) is None
    other = submit(cluster, "other", tasks=1)
    assert lease(cluster, "slow", lag=lag)["job"] == other
    for worker in "ab":
        cluster.call("leave", worker=worker)
    assert lease(cluster, "slow", lag=lag)["job"] == job


def test_an_unsynced_task_is_neither_done_nor_given_to_another(cluster, restart):
    job = submit(cluster, "m", tasks=2)
    first = lease(cluster, "a")
    second = lease(cluster, "a", first | {"unsynced": True})
    restart()
    assert (second["task"], lease(cluster, "b")) == (1, None)
    assert progress(cluster, job) == ("running", 0, 1)
    assert lease(cluster, "a", second | {"unsynced": True}, earlier=[first]) is None
    assert progress(cluster, job) == ("running", 1, 0)
    assert lease(cluster, "a", second) is None
    assert progress(cluster, job) == ("done", 2, 0)


@pytest.mark.parametrize("op", ["lease", "leave", None])
def test_an_unsynced_task_is_leased_again_if_its_worker_forgets_it_or_goes(cluster, op):
    submit(cluster, "m", tasks=1)
    task = lease(cluster, "a")
    assert lease(cluster, "a", task | {"unsynced": True}) is None
    cluster.merger.kill()
    cluster.merger.start()
    if op == "leave":
        cluster.call("leave", worker="a")
    assert wait_for(lambda: lease(cluster, "a" if op == "lease" else "b"), "the task") == task


def test_a_repeated_lease_gets_the_same_task(cluster, restart):
    job = submit(cluster, "m", tasks=5)
    numbering = {"session": cluster.call("open_session")["session"], "seq": 1}
    first = lease(cluster, "a")
    second = lease(cluster, "a", first, **numbering)
    restart()
    assert lease(cluster, "a", first, **numbering) == second == {"job": job, "task": 1}
    assert progress(cluster, job) == ("running", 1, 1)


def test_a_silent_workers_task_is_leased_again_after_a_restart(cluster):
    job = submit(cluster, "m", tasks=2)
    lost, kept = lease(cluster, "silent"), lease(cluster, "alive")
    cluster.merger.kill()
    cluster.merger.start()
    assert lease(cluster, "spare") is None
    with Script(cluster.endpoint) as call:

        def work_is_free():
            call("worker_heartbeat", worker="alive")
            return call("worker_heartbeat", worker="spare")["work"]

        wait_for(work_is_free, "the lease to expire")
    assert "worker silent is silent" in cluster.merger.log
    assert lease(cluster, "spare") == lost
    # It was only slow: both report the task, and it counts once.
    assert lease(cluster, "silent", lost) is None
    assert lease(cluster, "spare", lost) is None
    assert progress(cluster, job) == ("running", 1, 1)
    lease(cluster, "alive", kept)
    assert progress(cluster, job) == ("done", 2, 0)


def test_a_worker_that_leaves_or_starts_again_gives_its_task_back(cluster, restart):
    job = submit(cluster, "m", tasks=3)
    task = lease(cluster, "a")
    assert lease(cluster, "a") == task
    cluster.call("leave", worker="a")
    restart()
    assert progress(cluster, job) == ("running", 0, 0)
    assert lease(cluster, "b") == task
    assert cluster.call("status")["workers"] == [{"worker": "b", "job": job}]


@pytest.mark.parametrize(("op", "state"), [("cancel_job", "cancelled"), ("fail_job", "failed")])
def test_ending_a_job_drops_only_what_it_owns(cluster, restart, op, state):
    owned, other = (cluster.call("create_matrix", name=n, rows=2, cols=2)["object"] for n in "xy")
    job = submit(cluster, "m", tasks=3, owns=[owned])
    task = lease(cluster, "a")
    restart()
    assert cluster.call(op, job=job, reason="no input")["state"] == state
    restart()
    assert cluster.names() == ["y"]
    assert not cluster.call("worker_heartbeat", worker="a", job=job)["running"]
    assert lease(cluster, "a", task) is None
    assert progress(cluster, job) == (state, 0, 0)
    with Script(cluster.shards[0].endpoint) as shard:
        wait_for(lambda: [s["object"] for s in shard("status")["slices"]] == [other], "the drop")


def test_two_jobs_share_the_workers(cluster, restart):
    first = submit(cluster, "m", tasks=100)
    held = {worker: lease(cluster, worker) for worker in "abcd"}
    assert progress(cluster, first) == ("running", 0, 4)
    second = submit(cluster, "n", tasks=100)
    restart()
    held = {worker: lease(cluster, worker, task) for worker, task in held.items()}
    assert progress(cluster, first) == ("running", 4, 2)
    assert progress(cluster, second) == ("running", 0, 2)
    cluster.call("cancel_job", job=first)
    assert {lease(cluster, worker, task)["job"] for worker, task in held.items()} == {second}


def test_a_job_takes_no_more_than_its_max_workers(cluster, restart):
    model = cluster.call("create_model", name="m", weights=[[0]])["object"]
    fields = {"kind": "demo", "settings": {}, "owns": [], "model": model, "tasks": 100}
    job = cluster.call("submit_job", max_workers=2, **fields)["job"]
    first, _ = lease(cluster, "a"), lease(cluster, "b")
    restart()
    assert not cluster.call("worker_heartbeat", worker="c")["work"]
    assert lease(cluster, "c") is None
    assert cluster.call("lease", worker="a", finished=first)["workers"] == 2
    cluster.call("leave", worker="b")
    assert lease(cluster, "c") == {"job": job, "task": 1}
    other = submit(cluster, "n", tasks=100)
    assert {lease(cluster, worker)["job"] for worker in "defg"} == {other}


def test_merges_are_divided_by_the_number_of_members(cluster, restart):
    def merge():
        return cluster.call("merge", name="m", error=1, updates=[[12]])["weights"][0][0]

    submit(cluster, "m", tasks=9, workers=12)
    assert merge() == 1
    for worker in "abc":
        lease(cluster, worker)
    restart()
    assert merge() == 1 + 4
    cluster.call("leave", worker="b")
    assert merge() == 1 + 4 + 6
    restart()
    assert merge() == 1 + 4 + 6 + 6


def test_convergence_ends_the_job_and_keeps_its_objects(cluster, restart):
    job = submit(cluster, "m", tasks=9, merge_limit=1)
    task = lease(cluster, "a")
    cluster.call("merge", name="m", error=1, updates=[[1]])
    restart()
    assert lease(cluster, "a", task) is None
    report = cluster.call("job", job=job)
    assert (report["state"], report["reason"], cluster.names()) == ("done", "merge_limit", ["m"])


def test_a_job_cannot_own_an_object_that_is_made_later(cluster):
    with pytest.raises(Refused, match=r"not_found: owns\[1\]"):
        submit(cluster, "m", tasks=1, owns=[2])
    assert cluster.call("status")["jobs"] == []


def test_a_paused_job_tells_its_progress_and_another_goes_on_from_it(cluster, restart):
    job = submit(cluster, "m", tasks=5)
    held = {worker: lease(cluster, worker) for worker in "abc"}
    cluster.call("pause_job", job=job, paused=True)
    assert lease(cluster, "b", held["b"] | {"carry": {"cap": 2.5}}) is None
    restart()
    assert lease(cluster, "d") is None
    reached = cluster.call("pause_job", job=job)["progress"]
    assert reached == {"started": 3, "open": [0, 2], "carry": {"cap": 2.5}}
    assert lease(cluster, "d") == {"job": job, "task": 3}
    cluster.call("cancel_job", job=job)

    model = cluster.call("create_model", name="n")["object"]
    fields = {"kind": "demo", "settings": {}, "owns": [], "model": model, "tasks": 5}
    for started, left in (6, []), (5, []), (3, [3]), (3, [1, 1]):
        with pytest.raises(Refused, match="field 'progress'"):
            cluster.call("submit_job", progress={"started": started, "open": left}, **fields)
    job = cluster.call("submit_job", progress=reached, **fields)["job"]
    restart()
    assert [lease(cluster, worker)["task"] for worker in "efgh"] == [0, 2, 3, 4]


def test_a_job_that_nobody_has_fetched_is_not_forgotten(cluster):
    waiting = submit(cluster, "waiting", tasks=1)
    lease(cluster, "a", lease(cluster, "a"))
    later = []
    for _ in range(103):
        later.append(submit(cluster, "m", tasks=1))
        cluster.call("cancel_job", job=later[-1])
    assert progress(cluster, waiting) == ("done", 1, 0)
    with pytest.raises(Refused, match="not_found"):
        progress(cluster, later[0])
