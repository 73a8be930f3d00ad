"""Starting and stopping a server: the socket, uvicorn, the background threads and a graceful shutdown."""

import signal
import socket
import threading
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from ..errors import InputError, first_line
from ..gate.gate import Gate
from ..review.session import Review
from .connections import Connection
from .drift import UPDATE_INTERVAL_SECONDS
from .review_routes import ReviewRoutes
from .routes import Routes
from .service import Service
from .settings import Settings


def serve(gate: Gate, settings: Settings, log: Callable[[str], None]) -> None:
    """Serve a gate until SIGTERM or Ctrl-C, then answer the open requests and update the drift monitor a last time.

    The server listens at once, and answers 503 while a thread loads the models. `log` receives the status lines.
    """
    routes = Routes(settings)
    server, failures, ended = _make_server(routes.app()), list[Exception](), threading.Event()

    def load_and_run() -> None:
        try:
            service = Service(gate, settings, routes.server_metrics)
        except Exception as error:  # raised again in the main thread
            failures.append(error)
            server.should_exit = True
            return
        threading.Thread(target=feed_monitor, args=(service,), daemon=True).start()
        routes.service = service
        log(f"Gate {gate.id} is ready.")
        service.batcher.run()

    def feed_monitor(service: Service) -> None:
        while not ended.wait(UPDATE_INTERVAL_SECONDS):
            service.drift_feeder.status()

    with _listen(settings) as listener:
        log(f"Listening on {_url(listener)}")
        worker = threading.Thread(target=load_and_run)
        worker.start()
        try:
            server.run([listener])
        finally:
            ended.set()
            while worker.is_alive():
                if routes.service:
                    routes.service.batcher.close()
                worker.join(0.1)
    if failures:
        raise failures[0]
    if routes.service:
        routes.service.drift_feeder.status()


def serve_review(review: Review, settings: Settings, announce: Callable[[str], None]) -> None:
    """Serve a review's page until SIGTERM or Ctrl-C. `announce` receives its address."""
    server = _make_server(ReviewRoutes(review, settings).app())
    with _listen(settings) as listener:
        announce(_url(listener))
        server.run([listener])


def _make_server(app: FastAPI) -> uvicorn.Server:
    """Make a server that SIGTERM and Ctrl-C shut down gracefully."""
    config = uvicorn.Config(app, http=Connection, ws="none", loop="asyncio", log_level="error", proxy_headers=False)
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it is done, which would end the process before the state is saved.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    return server


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _listen(settings: Settings) -> socket.socket:
    """Open the listening socket."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {settings.host}, port {settings.port}: {first_line(error)}. Choose another --port."
        ) from error
    # Accepted connections inherit it. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
