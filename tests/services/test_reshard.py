"""Changing the number of shards of a running cluster."""

import json

from resharding import Workload, add_spares


def reshard(cluster, count):
    return json.loads(cluster.cli("reshard", count, "--json").stdout)


def test_every_kind_of_object_follows_under_changes(new_cluster):
    cluster = new_cluster(shards=2, durable=True).start()
    work = Workload(cluster)
    add_spares(cluster, 3)
    for count in (3, 5, 2, 4, 1):
        with work.running():
            assert reshard(cluster, count)["shards"] == count
        work.check()
