"""Keeps an object's partition map up to date while the cluster is resharded."""

from __future__ import annotations

from typing import Callable, TypeVar

from ._connection import Connection
from ._errors import MOVED, Error
from ._layout import Layout
from ._wire import Fields

T = TypeVar("T")


class Placement:
    """The copies of a handle share one."""

    def __init__(self, connection: Connection, description: Fields) -> None:
        self._connection = connection
        self._address = {"name": description["name"], "object": description["object"]}
        self._layout = Layout(description)

    @property
    def layout(self) -> Layout:
        """Asks the merger first, if a shard has refused the one that it has."""
        maps = self._connection.cluster.maps
        if maps and self._layout.version < maps.get(self._address["object"], 0):
            self.renew()
        return self._layout

    def renew(self) -> None:
        connection = self._connection
        connection.wait_for_earlier()
        layout = Layout(connection.ask("lookup", **self._address))
        connection.locate_shards()
        connection.cluster.maps[self._address["object"]] = layout.version
        self._layout = layout

    def read(self, attempt: Callable[[Layout], T]) -> T:
        """For a read that needs all its answers to go by one map."""
        while True:
            try:
                return attempt(self.layout)
            except Error as error:
                if error.code != MOVED:
                    raise
