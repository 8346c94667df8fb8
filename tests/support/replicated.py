"""A cluster whose shards have copies, on loopback."""

from harness import Cluster, Script, Service, free_endpoint, wait_for


class ReplicatedCluster(Cluster):
    """`copies[k]` are the processes of shard k, and `shards` lists them all."""

    def __init__(self, folder, shards=2, replicas=2, workers=0, **server_flags):
        super().__init__(folder, shards, workers, durable=True, **server_flags)
        self.merger.flags["replicas"] = replicas
        self.copies = [[first] for first in self.shards]
        for k in range(shards):
            for _ in range(replicas - 1):
                self.add_copy(k)

    def add_copy(self, k):
        name = f"shard-{k}-{len(self.copies[k])}"
        own = {"listen": free_endpoint(), "data_dir": self.folder / name}
        flags = self.copies[k][0].flags | own
        copy = Service("gradbus-shard", self.folder / f"{name}.log", **flags)
        self.copies[k].append(copy)
        self.shards.append(copy)
        return copy

    def report(self, k):
        return self.call("shards")["shards"][k]

    def in_sync(self, k):
        """The running copies that the merger has in sync, with the primary first."""
        at = {copy.endpoint: copy for copy in self.copies[k] if copy.process}
        listed = self.report(k).get("copies", [])
        return [
            at[each["endpoint"]] for each in listed if each["in_sync"] and each["endpoint"] in at
        ]

    def wait_until_in_sync(self, k, count=None):
        """Returns the primary, and then the followers."""
        running = [copy for copy in self.copies[k] if copy.process]
        count = count or min(len(running), self.merger.flags["replicas"])

        def settled():
            copies, report = self.in_sync(k), self.report(k)
            leads = copies and report["state"] == "up" and report["endpoint"] == copies[0].endpoint
            return leads and len(copies) == count and all(map(self.says_in_sync, copies)) and copies

        return wait_for(settled, f"{count} copies of shard {k} to be in sync")

    def says_in_sync(self, copy):
        with Script(copy.endpoint, self.key) as script:
            return script("hello").get("in_sync")

    def wait_until_ready(self):
        super().wait_until_ready()
        for k in range(len(self.copies)):
            self.wait_until_in_sync(k)
