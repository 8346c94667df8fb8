"""Reshards a cluster at a chosen step of a client's work."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from harness import wait_for
from proxy import Proxy


class Meddler:
    """Stands before shard 0. Make it before the cluster starts."""

    def __init__(self, cluster):
        self._cluster, self._pool, self._plan = cluster, ThreadPoolExecutor(1), None
        self._proxy = Proxy(cluster.shards[0].endpoint, 0, self._hear)
        cluster.shards[0].flags["advertise"] = self._proxy.endpoint

    def _hear(self, header):
        plan = self._plan
        if plan and header["op"] == plan["op"] and "relayed" not in header:
            plan["left"] -= 1
            if plan["left"] == 0:
                plan["resharding"] = self._pool.submit(self._cluster.reshard, plan["count"])
            if plan["left"] <= 0:
                wait_for(lambda: self._switches() > plan["switches"], "the new maps")
        return header

    def _switches(self):
        return self._cluster.call("shards")["reshards"]

    @contextmanager
    def resharding(self, count, at, nth=1):
        """The `nth` request with the operation `at` arrives only when the maps have changed."""
        plan = {"op": at, "left": nth, "count": count, "switches": self._switches()}
        self._plan = plan
        yield
        self._plan = None
        plan["resharding"].result()

    def close(self):
        self._pool.shutdown()
        self._proxy.close()


@contextmanager
def meddling(cluster):
    with closing(Meddler(cluster)) as meddler:
        cluster.start()
        yield meddler
