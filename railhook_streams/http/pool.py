"""The kept-alive connections that wait for another request."""

import resource
from collections import OrderedDict

from railhook_streams.http.connection import Connection
from railhook_streams.http.urls import Origin

MAX_IDLE_CONNECTIONS = 4096
MAX_IDLE_S = 15.0


class Pool:
    def __init__(self) -> None:
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = min(MAX_IDLE_CONNECTIONS, open_files // 4) if open_files > 0 else MAX_IDLE_CONNECTIONS
        self._by_origin: dict[Origin, dict[Connection, None]] = {}
        self._oldest_first: OrderedDict[Connection, Origin] = OrderedDict()

    def take(self, origin: Origin) -> Connection | None:
        """The one used last, which is the least likely to be stale and lets spare ones expire."""
        idle = self._by_origin.get(origin)
        if idle is None:
            return None
        connection = idle.popitem()[0]
        if not idle:
            del self._by_origin[origin]
        del self._oldest_first[connection]
        return connection

    def put(self, origin: Origin, connection: Connection, now: float) -> None:
        if len(self._oldest_first) >= self._limit:
            next(iter(self._oldest_first)).abort()
        self._by_origin.setdefault(origin, {})[connection] = None
        self._oldest_first[connection] = origin
        connection.on_close = self._forget
        connection.expire_at(now + MAX_IDLE_S)

    def close(self) -> None:
        for connection in list(self._oldest_first):
            connection.abort()

    def _forget(self, connection: Connection) -> None:
        if origin := self._oldest_first.pop(connection, None):
            del self._by_origin[origin][connection]
            if not self._by_origin[origin]:
                del self._by_origin[origin]
