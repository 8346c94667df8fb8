"""What the tests of lost disks share."""

import shutil

from harness import wait_for

import gradbus


def put(cluster, name, value):
    """Returns the id of the small matrix that now has this value."""
    made = cluster.call("create_matrix", name=name, rows=1, cols=4, exist_ok=True)
    cluster.call("set", name=name, rows=[0], values=[value] * 4)
    return made["object"]


def row(cluster, name):
    return cluster.call("get", name=name, rows=[0])["values"]


def states(cluster):
    return [shard["state"] for shard in cluster.call("shards")["shards"]]


def await_states(cluster, *wanted):
    wait_for(lambda: states(cluster) == list(wanted), f"the shards to be {wanted}")


def lose_disk(service):
    """Kills the service, and starts it again with an empty directory."""
    service.kill()
    shutil.rmtree(service.flags["data_dir"])
    service.start()


def despite_loss(call):
    """A connected client hears once from a shard that has forgotten its session."""
    try:
        return call()
    except gradbus.DataLost:
        return call()
