"""A cluster whose merger has copies, on loopback and with a real etcd."""

from harness import Cluster, Refused, Script, Service, free_endpoint, wait_for
from replicated import ReplicatedCluster


class EtcdCluster(ReplicatedCluster):
    """`mergers` are the merger's copies, and `endpoint` is the list of them. `call` goes to the one
    that leads. `etcd_flags` are the `merger_flags` of an etcd_server.Etcd."""

    def __init__(self, folder, etcd_flags, mergers=2, shards=2, replicas=1, workers=0, **flags):
        super().__init__(folder, shards, replicas, workers, **flags)
        self.merger.flags |= etcd_flags
        self.mergers = [self.merger]
        for k in range(1, mergers):
            own = {"listen": free_endpoint(), "publish": free_endpoint()}
            own = self.merger.flags | own | {"data_dir": self.folder / f"merger-{k}"}
            self.mergers.append(Service("gradbus-merger", self.folder / f"merger-{k}.log", **own))
        self.endpoint = ",".join(copy.endpoint for copy in self.mergers)
        for service in *self.shards, *self.workers:
            service.flags["merger"] = self.endpoint

    @property
    def services(self):
        return [*self.mergers, *self.shards, *self.workers]

    def _ask(self, copy, op, **fields):
        """None from a copy that is silent, or may not be the primary."""
        with Script(copy.endpoint, self.key) as script:
            script.send("hello")
            if not script.socket.poll(300) or script.receive().keys() & {"standby", "lease_lapsed"}:
                return None
            try:
                return copy, script(op, **fields)
            except Refused as refusal:
                if "is not the primary" not in refusal.message:
                    raise
                return None

    def _ask_primary(self, op, **fields):
        def attempt():
            answers = (self._ask(copy, op, **fields) for copy in self.mergers if copy.process)
            return next(filter(None, answers), None)

        return wait_for(attempt, "a merger to lead")

    def call(self, op, **fields):
        return self._ask_primary(op, **fields)[1]

    def wait_until_mergers_in_sync(self, count=None):
        """Returns the primary, and then the followers."""
        running = {copy.endpoint: copy for copy in self.mergers if copy.process}

        def settled():
            listed = [each for each in self.call("status")["copies"] if each["in_sync"]]
            copies = [running.get(each["endpoint"]) for each in listed]
            complete = len(copies) == (count or len(running)) and all(copies)
            return complete and all(map(self.says_in_sync, copies)) and copies

        return wait_for(settled, "the merger's copies to be in sync")

    def grow(self):
        """Starts it from a lone merger, which saves the 3 s that empty ones wait for any other."""
        flags = self.merger.flags
        self.merger.flags = {name: flags[name] for name in flags if "etcd" not in name}
        for service in self.merger, *self.shards, *self.workers:
            service.start()
        Cluster.wait_until_ready(self)
        assert self.merger.stop() == 0
        self.merger.flags = flags
        for copy in self.mergers:
            copy.start()
        self.wait_until_ready()
        return self

    def wait_until_ready(self):
        has_replicas = self.merger.flags["replicas"] > 1
        (ReplicatedCluster if has_replicas else Cluster).wait_until_ready(self)
        self.wait_until_mergers_in_sync()
