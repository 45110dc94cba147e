"""What a delivery waits for, and what a lane looks like."""

from collections.abc import Iterator
from sqlite3 import Connection

from railhook_streams.core.catalog import Catalog
from railhook_streams.core.records import spell_ranges
from railhook_streams.history.rows import BLOCKED, DLQ, FINISHED, HELD, QUEUED, SUCCESS, Delivery, Lane
from railhook_streams.history.steps import last_response
from railhook_streams.history.table import DELIVERIES, LANES
from railhook_streams.history.views import LaneView, Position, Wait, delivery_view, last_error, listed
from railhook_streams.manage.fields import iso_ms

FINISHED_POSITIONS = 4
WAITING_POSITIONS = 12
MISSING_POSITIONS = 6


def lane_view(db: Connection, catalog: Catalog, lane: Lane) -> LaneView:
    queued, held = (_members(db, lane.id, stage, WAITING_POSITIONS) for stage in (QUEUED, HELD))
    head = next(iter(queued + held), None)
    return LaneView(
        endpoint_id=lane.endpoint,
        ordering_key=lane.ordering_key,
        blocked=lane.status == BLOCKED,
        since=iso_ms(lane.at),
        depth=lane.depth,
        head=delivery_view(head) if head else None,
        last_error=last_error(head) if head else None,
        last_response=last_response(db, head) if head else None,
        missing=listed(lane.missing) or [],
        waits_for=wait_of(db, catalog, head) if head else None,
        positions=list(_positions(db, lane, queued, held)),
    )


def wait_of(db: Connection, catalog: Catalog, delivery: Delivery) -> Wait:
    """The first thing that must change before this pending delivery can be sent."""
    if delivery.missing_parts:
        message = f"Waits for parts {spell_ranges(delivery.missing_parts)} of its body."
        return Wait(reason="parts", message=message, missing=listed(delivery.missing_parts))
    if delivery.stage == HELD:
        return _gap_wait(db, delivery)
    endpoint = catalog.endpoints.get(delivery.endpoint)
    if endpoint is not None and not catalog.is_enabled(endpoint):
        return Wait(reason="disabled", message="Waits for its endpoint to be enabled.")
    if delivery.stage == QUEUED and not delivery.failing:
        (head,) = _members(db, delivery.lane, QUEUED, 1)
        if head.id != delivery.id:
            return _wait_behind(head)
    due = delivery.next_attempt_at
    if is_failing(db, catalog, delivery.endpoint):
        message = "Its endpoint keeps failing, and gets one probe at a time until it recovers."
        return Wait(reason="failing", message=message, next_attempt_at=due)
    if delivery.attempts:
        message = f"Waits for a retry: attempt {delivery.attempts} failed with {last_error(delivery)}."
        return Wait(reason="retry", message=message, next_attempt_at=due)
    return Wait(reason="turn", message="Is being sent, or waits only for a worker and its endpoint's limits.")


def is_failing(db: Connection, catalog: Catalog, endpoint_id: str) -> bool:
    endpoint = catalog.endpoints.get(endpoint_id)
    found = db.execute("SELECT since FROM failing WHERE endpoint = ?", (endpoint_id,)).fetchone()
    return bool(found and endpoint and found[0] > max(endpoint.created_at, endpoint.enabled_at))


def _wait_behind(head: Delivery) -> Wait:
    trouble = f", whose last attempt failed with {last_error(head)}" if head.failing else ""
    return Wait(
        reason="earlier",
        message=f"Waits behind number {head.number}, event {head.event_id}{trouble}.",
        delivery_id=head.id,
        event_id=head.event_id,
        next_attempt_at=head.next_attempt_at,
    )


def _gap_wait(db: Connection, delivery: Delivery) -> Wait:
    lane = LANES.get(db, delivery.lane)
    missing = [(low, high) for low, high in (lane.missing if lane else ()) if low < delivery.place]
    what = f"sequence {spell_ranges(missing)}" if missing else "lower sequence values"
    message = f"Waits for {what} to arrive, or for the gap to time out."
    return Wait(reason="gap", message=message, missing=listed(missing))


def _members(db: Connection, lane_id: str, stage: int, limit: int) -> list[Delivery]:
    """The first that wait, or the last that finished."""
    way = "DESC" if stage == FINISHED else "ASC"
    condition = f"lane != '' AND lane = ? AND stage = ? ORDER BY place {way} LIMIT ?"
    return DELIVERIES.where(db, condition, lane_id, stage, limit)


def _positions(
    db: Connection, lane: Lane, queued: list[Delivery], held: list[Delivery]
) -> Iterator[Position]:
    yield from map(_position, reversed(_members(db, lane.id, FINISHED, FINISHED_POSITIONS)))
    yield from map(_position, queued)
    held = held[: WAITING_POSITIONS - len(queued)]
    behind_gap = [(delivery.place, _position(delivery)) for delivery in held] + [
        (low, Position(state="missing", label=spell_ranges([(low, high)]), count=high - low + 1))
        for low, high in lane.missing[:MISSING_POSITIONS]
    ]
    yield from (position for _, position in sorted(behind_gap, key=lambda pair: pair[0]))
    if more := lane.depth - len(queued) - len(held):
        yield Position(state="more", label=f"+{more:,}", count=more)


def _position(d: Delivery) -> Position:
    # A gap is made of the producer's counts, so a lane that has them is drawn in them.
    position = Position(state="waiting", label=str(d.sequence or d.number), event_id=d.event_id)
    if d.stage == FINISHED:
        position.state = "delivered" if d.status == SUCCESS else "dead" if d.status == DLQ else "superseded"
    elif d.failing or d.stage == HELD:
        position.state = "retrying" if d.failing else "held"
    return position
