"""Serves the dashboard's files and its session routes."""

from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

from railhook_streams.dashboard.sessions import Sessions
from railhook_streams.manage.errors import Unauthorized

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # Trusted Types with no policy: the browser itself refuses to turn any string into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def mount(app: web.Application, sessions: Sessions) -> None:
    async def whoami(request: web.Request) -> web.Response:
        projects = []
        with suppress(Unauthorized):
            projects = [
                {"id": p.id, "name": p.name} for p in (await sessions.authenticate(request)).projects()
            ]
        return web.json_response({"projects": projects}, headers={"Cache-Control": "no-store"})

    for asset in files(__package__).joinpath("assets").iterdir():
        if content_type := _TYPES.get(PurePath(asset.name).suffix):
            path = "/" if asset.name == "index.html" else f"/assets/{asset.name}"
            app.router.add_get(path, _serving(asset.read_bytes(), content_type))
    app.router.add_get("/api/session", whoami)
    app.router.add_post("/api/session", sessions.sign_in)
    app.router.add_delete("/api/session", sessions.sign_out)


def _serving(body: bytes, content_type: str) -> Handler:
    headers = _HEADERS | {"ETag": f'"{sha256(body).hexdigest()[:16]}"'}

    async def serve(request: web.Request) -> web.Response:
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=headers)

    return serve
