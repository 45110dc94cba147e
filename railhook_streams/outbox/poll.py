"""Relays by reading the table, oldest id first."""

from typing import NoReturn

from railhook_streams.outbox import table
from railhook_streams.outbox.turn import Turn


def relay(turn: Turn) -> NoReturn:
    turn.connection.execute("LISTEN railhook_outbox")
    while True:
        turn.tick()
        pause_s = 0 if send_batch(turn) else turn.pause_s
        list(turn.connection.notifies(timeout=pause_s, stop_after=1))


def send_batch(turn: Turn) -> bool:
    """False if nothing could be sent. A row that someone else has locked holds up its lane, and no other."""
    held: set[str] = set()
    while lanes := table.oldest_waiting(turn.connection, except_lanes=held):
        with turn.connection.transaction():
            claimed = table.lock(turn.connection, lanes, skip_locked=True)
            rows = []
            for id, lane in lanes.items():
                if id not in claimed:
                    held.add(lane)
                elif lane not in held and (row := claimed[id]):
                    rows.append(row)
            turn.send(rows)
        if rows:
            return True
    return False
