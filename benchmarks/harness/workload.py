"""Events that tell the receiver their lane, their place in it and when they were made."""

import base64
import random
import time
from dataclasses import dataclass

# Random base64, which lz4 cannot shrink, so that figures in bytes err on the large side.
_PADDING = base64.b64encode(random.Random(0).randbytes(12 * 1024 * 1024))


@dataclass(frozen=True)
class Shape:
    endpoints: int = 100
    keys: int = 10
    """Ordering keys for each endpoint."""
    body_bytes: int = 1024

    @property
    def lanes(self):
        return self.endpoints * self.keys


BASE = Shape()
ONE_LANE = Shape(endpoints=1, keys=1)


def body(lane, number, size=1024):
    """`number` counts from 1 in each `lane`; the receiver fails the run if they come any other way."""
    start = b'{"lane":%d,"n":%d,"at":%.6f,"pad":"' % (lane, number, time.time())
    at = random.randrange(len(_PADDING) - size)
    return b'%b%b"}' % (start, _PADDING[at : at + max(size - len(start) - 2, 0)])


def envelope(lane, number, size=1024):
    fields = b'"id":"evt-%d-%d","type":"order.paid","orderingKey":"key-%d"' % (lane, number, lane)
    return b'{%b,"data":%b}' % (fields, body(lane, number, size))


class Workload:
    """Deals events to the lanes in turn, and goes on from where it stopped."""

    def __init__(self, shape, name="ep"):
        self.shape = shape
        self.endpoint_ids = [f"{name}-{index}" for index in range(shape.endpoints)]
        self.dealt = 0

    def take(self, count):
        """Yields an endpoint's id, a lane and an envelope."""
        for _ in range(count):
            lap, lane = divmod(self.dealt, self.shape.lanes)
            self.dealt += 1
            endpoint_id = self.endpoint_ids[lane % self.shape.endpoints]
            yield endpoint_id, lane, envelope(lane, lap + 1, self.shape.body_bytes)
