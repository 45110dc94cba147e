"""A lane's queue of places. Its ends live in the lane's row and its middle in pages of their own,
so a change costs the same whether ten deliveries wait or a million."""

from collections.abc import Iterator
from itertools import pairwise

from railhook_streams.core.rows import Lane, pack, page_key, unpack_page
from railhook_streams.core.table import Table


class Queues:
    def __init__(self, table: Table, page_places: int) -> None:
        self._table = table
        self._page_places = page_places

    def push(self, lane: Lane, place: int) -> None:
        if len(lane.front) < self._page_places and not lane.back and lane.first_page == lane.next_page:
            lane.front.append(place)
            return
        if len(lane.back) >= self._page_places:
            self._table.put(page_key(lane.id, lane.next_page), pack(lane.back))
            lane.next_page += 1
            lane.back = []
        lane.back.append(place)

    def pop(self, lane: Lane) -> None:
        del lane.front[0]
        if lane.front:
            return
        if lane.first_page == lane.next_page:
            lane.front, lane.back = lane.back, []
        else:
            lane.front = self._page(lane, lane.first_page)
            self._table.delete(page_key(lane.id, lane.first_page))
            lane.first_page += 1

    def discard(self, lane: Lane, place: int, *, before: int) -> None:
        """Takes out a place that is not the head, if it stands just before the other, outside the pages."""
        for end in (lane.back, lane.front):
            if (place, before) in pairwise(end):
                end.remove(place)

    def places(self, lane: Lane) -> Iterator[int]:
        yield from lane.front
        for page in range(lane.first_page, lane.next_page):
            yield from self._page(lane, page)
        yield from lane.back

    def _page(self, lane: Lane, page: int) -> list[int]:
        return unpack_page(self._table.get(page_key(lane.id, page)) or b"")
