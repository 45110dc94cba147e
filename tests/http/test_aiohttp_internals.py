"""The sender stands on these private parts of aiohttp. If one fails, read aiohttp before raising its pin."""

import asyncio
import inspect

from aiohttp import ClientRequest, ClientTimeout, TCPConnector, _http_parser
from aiohttp.http import HttpResponseParser
from yarl import URL

from railhook_streams.http.connection import Connection
from tests.http.wire import OK


def test_the_methods_that_the_dialer_calls_and_overrides_keep_their_signatures():
    def parameters(method):
        return list(inspect.signature(method).parameters)[1:]

    assert parameters(TCPConnector._resolve_host) == ["host", "port", "traces"]
    assert parameters(TCPConnector._create_direct_connection) == ["req", "traces", "timeout", "client_error"]


async def test_the_connector_dials_what_resolve_host_returns_even_for_a_literal(serve, cleanup):
    class Redirected(TCPConnector):
        async def _resolve_host(self, host, port, traces=None):
            return await super()._resolve_host("127.0.0.1", server.port)

    server, other, protocol = await serve(), await serve(), asyncio.Protocol()
    connector = await cleanup.enter_async_context(Redirected())
    connector._factory = lambda: protocol
    asked = ClientRequest("POST", URL(other.url()), loop=asyncio.get_running_loop())
    transport, made = await connector._create_direct_connection(asked, [], ClientTimeout())
    cleanup.callback(transport.abort)
    assert made is protocol
    assert transport.get_extra_info("peername")[1] == server.port


async def test_the_compiled_parser_reads_one_reply_after_another():
    assert HttpResponseParser is _http_parser.HttpResponseParser
    parser = Connection(asyncio.get_running_loop())._parser
    for _ in range(2):
        [(head, body)], upgraded, _ = parser.feed_data(OK[:-1])
        assert (head.code, head.should_close, upgraded, body.is_eof()) == (200, False, False, False)
        assert not parser.feed_data(OK[-1:])[0]
        assert (body.is_eof(), body.read_nowait(10)) == (True, b"ok")
