"""What services say of themselves to a deployment: forwarded ports, and whether they are well."""

import json

import pytest
from harness import Script, free_endpoint, run_gradbus, wait_for
from proxy import Proxy

import gradbus


@pytest.mark.parametrize(
    ("host", "forwarded"), [("127.0.0.1", True), ("localhost", True), (None, False)]
)
def test_only_clients_on_loopback_use_a_shards_loopback_endpoint(new_cluster, host, forwarded):
    cluster = new_cluster(shards=1)
    shard = cluster.shards[0]
    if not forwarded:
        cluster.endpoint = f"ipc://{cluster.folder}/merger"
        cluster.merger.flags["listen"] = shard.flags["merger"] = cluster.endpoint
    seen = []
    proxy = Proxy(shard.endpoint, 0, lambda request: seen.append(request["op"]) or request)
    shard.flags["advertise_loopback"] = proxy.endpoint
    endpoint = cluster.start().endpoint.replace("127.0.0.1", host or "")

    with gradbus.connect(endpoint) as client:
        matrix = client.create_matrix("w", rows=1, cols=2)
        matrix.set(0, [1, 2])
        assert matrix.psf("sum", 0) == 3
    report = json.loads(run_gradbus("status", "--json", "--merger", endpoint).stdout)["shards"][0]
    proxy.close()
    assert (report["endpoint"], report["loopback_endpoint"]) == (shard.endpoint, proxy.endpoint)
    assert len(report["slices"]) == 1
    assert {"set", "status", "create_slice"} & set(seen) == (
        {"set", "status"} if forwarded else set()
    )


def test_hello_gives_the_advertised_address_of_the_events(new_cluster):
    cluster = new_cluster(shards=1)
    advertised = cluster.merger.flags["advertise_publish"] = free_endpoint()
    assert cluster.start().call("hello")["publish"] == advertised


def test_a_shard_is_admitted_only_while_the_merger_accepts_it(new_cluster):
    cluster = new_cluster(shards=1, durable=True)
    merger, shard = cluster.services

    def admitted():
        with Script(shard.endpoint) as call:
            return call("status")["admitted"]

    shard.start()
    assert not admitted()
    merger.start()
    wait_for(admitted, "the shard to be admitted")
    cluster.call("create_matrix", name="w", rows=1, cols=1)
    merger.stop()
    assert admitted()
    other = new_cluster(shards=1, durable=True).start()
    other.call("create_matrix", name="v", rows=1, cols=1)
    other.stop()
    merger.start(data_dir=other.merger.flags["data_dir"])
    wait_for(lambda: not admitted(), "the shard to be refused")
    cluster.cli("readmit", 0)
    wait_for(admitted, "the shard to be readmitted")
