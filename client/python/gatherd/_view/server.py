"""`gatherd view`: serves the page on loopback, to those who have its token."""

import errno
import json
import secrets
import socket
import sys
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from .._errors import Error, InvalidArgument
from .._reading.terminal import say
from .html import page_with
from .library import Library

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_LONGEST_REQUEST = 1 << 20


def serve(dirs: list[Path], port: int) -> None:
    library, token = Library(dirs), secrets.token_urlsafe(24)
    with _listener(port) as listener:
        port = listener.getsockname()[1]
        if len(library) == 0:
            say("note", "there is no run here yet; the page will show each one that begins")
        print(f"http://127.0.0.1:{port}/?token={token}", flush=True)
        if sys.stderr.isatty():
            tunnel = f"ssh -N -L {port}:127.0.0.1:{port} {socket.gethostname()}"
            say("note", f"on another machine, first run: {tunnel}")
        config = uvicorn.Config(
            _only_with(token, _application(library)),
            log_level="error",
            lifespan="off",
            ws="none",
            http="h11",
            h11_max_incomplete_event_size=_LONGEST_REQUEST,
            proxy_headers=False,
            timeout_graceful_shutdown=1,
            headers=list(_HEADERS.items()),
        )
        try:
            uvicorn.Server(config).run([listener])
        finally:
            library.close()


def _listener(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InvalidArgument(f"--port is {port}, and must be from 0 to 65535")
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(("127.0.0.1", port))
        listener.listen()
    except OSError as error:
        listener.close()
        why = (
            "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used: {error.strerror}"
        )
        raise Error(f"port {port} {why}; choose another, or leave out --port") from error
    return listener


def _only_with(token: str, application: ASGIApp) -> ASGIApp:
    """It is never a cookie, as a browser would send that to every port of this host."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        given = Request(scope).query_params.get("token", "")
        refusal = PlainTextResponse("Open the whole URL that `gatherd view` has printed.\n", 401)
        is_admitted = secrets.compare_digest(given.encode(), token.encode())
        await (application if is_admitted else refusal)(scope, receive, send)

    return guarded


def _application(library: Library) -> Starlette:
    def page(request: Request) -> Response:
        return HTMLResponse(page_with(None))

    def answer(request: Request) -> Response:
        try:
            query = json.loads(request.query_params["query"])
            return JSONResponse(library.answer(request.path_params["kind"], query))
        except Error as error:
            return PlainTextResponse(str(error), 500)
        except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
            return PlainTextResponse("The server does not understand this question.", 400)

    return Starlette(routes=[Route("/", page), Route("/api/{kind}", answer)])
