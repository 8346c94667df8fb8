from __future__ import annotations

from dataclasses import dataclass, field

from ._endpoints import are_loopback
from ._keys import Identity, KeyFile
from ._wire import Fields


@dataclass
class Cluster:
    """What a client knows of its cluster. It goes with handles into other processes."""

    merger: str
    timeout: float
    key: KeyFile | None = None
    id: int | None = None
    shards: dict[int, str | None] = field(default_factory=dict)
    shard_count: int = 0  # any beyond it are spare, or being removed
    # By object, if its map has changed: any version below this one is stale.
    maps: dict[int, int] = field(default_factory=dict)

    @property
    def identity(self) -> Identity | None:
        return self.key.identity() if self.key else None

    def learn(self, reply: Fields) -> None:
        """Takes in the merger's reply to `shards`."""
        self.id = reply["cluster"]
        preferred = "loopback_endpoint" if are_loopback(self.merger) else "endpoint"
        self.shard_count = len(reply["shards"])
        self.shards = {
            shard["shard"]: shard.get(preferred, shard.get("endpoint"))
            for shard in reply["shards"] + reply.get("spares", [])
        }
