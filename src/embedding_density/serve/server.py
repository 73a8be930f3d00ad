"""Listening at once, loading the models meanwhile, and ending only when the requests in hand are answered."""

import signal
import socket
import threading
from collections.abc import Callable

import uvicorn

from ..errors import InputError, first_line
from ..gate.gate import Gate
from .connections import Connection
from .drift import SECONDS_BETWEEN_UPDATES
from .routes import Routes
from .service import Service
from .settings import Settings


def serve(gate: Gate, settings: Settings, say: Callable[[str], None]) -> None:
    """Returns after SIGTERM or Ctrl-C."""
    routes = Routes(settings)
    config = uvicorn.Config(
        routes.app(), http=Connection, ws="none", loop="asyncio", log_level="error", proxy_headers=False
    )
    server, failures, ended = uvicorn.Server(config), list[Exception](), threading.Event()

    def work() -> None:
        try:
            service = Service(gate, settings, routes.meters)
        except Exception as error:  # raised again in the main thread
            failures.append(error)
            server.should_exit = True
            return
        threading.Thread(target=watch, args=(service,), daemon=True).start()
        routes.service = service
        say(f"Gate {gate.id} is ready.")
        service.batcher.run()

    def watch(service: Service) -> None:
        while not ended.wait(SECONDS_BETWEEN_UPDATES):
            service.drift_feeder.status()

    with _bound(settings) as listener:
        host, port = listener.getsockname()[:2]
        # uvicorn raises the signal again when it is done, which would end the process before the state is saved.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        say(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}")
        worker = threading.Thread(target=work)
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


def _bound(settings: Settings) -> socket.socket:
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
