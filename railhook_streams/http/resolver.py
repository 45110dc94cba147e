"""DNS with a thread for each lookup. In a shared pool, a few slow names would hold up all the others."""

import asyncio
import errno
import socket
import threading
from concurrent.futures import Future

from aiohttp.abc import AbstractResolver, ResolveResult

MAX_RUNNING_LOOKUPS = 2048

_room = threading.BoundedSemaphore(MAX_RUNNING_LOOKUPS)


class Resolver(AbstractResolver):
    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        if not _room.acquire(blocking=False):
            raise OSError(errno.ENOBUFS, f"{MAX_RUNNING_LOOKUPS} DNS lookups are already waiting")
        answer: Future[list[ResolveResult]] = Future()
        answer.set_running_or_notify_cancel()
        try:
            # A daemon, because getaddrinfo cannot be interrupted and must not delay an exit.
            threading.Thread(target=_look_up, args=(host, port, answer), name="dns", daemon=True).start()
        except RuntimeError as error:
            _room.release()
            raise OSError(errno.ENOBUFS, str(error)) from None
        return await asyncio.wrap_future(answer)

    async def close(self) -> None:
        pass


def _look_up(host: str, port: int, answer: Future[list[ResolveResult]]) -> None:
    try:
        found = [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=family, proto=proto, flags=0)
            for family, _, proto, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        ]
        answer.set_result(found)
    except Exception as error:
        answer.set_exception(error)
    finally:
        _room.release()
