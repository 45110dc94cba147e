"""The aiohttp receiver, made to die at the worst moment: after its commit and before its answer."""

import itertools
import os
import sys

from aiohttp import web

from examples.receiver_aiohttp import serve

PAYMENTS_PER_LIFE = 15

payments = itertools.count(1)


@web.middleware
async def crash_before_answering(request, handler):
    response = await handler(request)
    if request.headers.get("X-Event-Type") == "payment.received" and next(payments) == PAYMENTS_PER_LIFE:
        os._exit(1)
    return response


if __name__ == "__main__":
    serve(int(sys.argv[1]), [crash_before_answering])
