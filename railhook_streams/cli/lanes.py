"""`railhook-streams lanes`"""

import click

from railhook_streams.cli.output import json_option, print_json, print_table
from railhook_streams.cli.remote import Api, limit_option, project_option
from railhook_streams.cli.story import Json, marks, waiting


@click.command()
@click.option("--blocked/--all", default=True, help="Only blocked lanes (the default), or all that wait.")
@click.option("--endpoint", metavar="ID")
@project_option
@limit_option
@json_option
def lanes(blocked: bool, endpoint: str | None, project: str | None, limit: int, as_json: bool) -> None:
    """Show which lanes are blocked, and on what, oldest first.

    A lane is blocked when its head has failed an attempt, or when it waits on a gap. Asks the API at
    RAILHOOK_URL.

    \b
    Example:
      railhook-streams lanes --endpoint shop
    """
    api = Api()
    query = {"blocked": "true" if blocked else None, "endpointId": endpoint}
    found = api.first(limit, "projects", api.project(project), "lanes", **query)
    if as_json:
        print_json(found)
        return
    headings = "ENDPOINT", "KEY", "SINCE", "DEPTH", "HEAD EVENT", "HEAD DELIVERY", "WHY"
    print_table(headings, map(_row, found), "No lane is blocked." if blocked else "Nothing waits in a lane.")


def _row(lane: Json) -> list[object]:
    head, wait = lane["head"] or {}, lane["waitsFor"]
    why = [waiting(wait), f"({marks(head)})" if head and marks(head) else None]
    if lane["lastError"] and wait["reason"] != "retry":
        why.append(f"Last error: {lane['lastError']}")
    place = [lane[field] for field in ("endpointId", "orderingKey", "since", "depth")]
    return [*place, head.get("eventId"), head.get("id"), " ".join(filter(None, why))]
