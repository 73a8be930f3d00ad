"""Closing connections: dropping idle clients, but never before a client can read its answer."""

from contextlib import suppress
from typing import Any, cast

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from .settings import IDLE_TIMEOUT_SECONDS


class _LingeringTransport:
    """A transport that, if closed while a body still arrives, reads and discards the rest.

    Closing at once would reset the connection, and the client would never see why it was refused.
    """

    def __init__(self, transport: Any, state: h11.Connection) -> None:
        self._transport, self._state = transport, state
        self.lingers = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def is_closing(self) -> bool:
        return self.lingers or self._transport.is_closing()

    def close(self) -> None:
        if self._state.their_state is not h11.SEND_BODY or self._transport.is_closing():
            return self._transport.close()
        self.lingers = True
        with suppress(OSError):
            self._transport.write_eof()
        self._transport.resume_reading()


class Connection(H11Protocol):
    """uvicorn's HTTP/1.1 protocol with an idle timeout, which spares a request that is being worked on.

    uvicorn alone waits forever for headers, or for a client that does not read.
    """

    def connection_made(self, transport: Any) -> None:
        self._lingering = _LingeringTransport(transport, self.conn)
        super().connection_made(cast(Any, self._lingering))
        self._idle_timer = self.loop.call_later(IDLE_TIMEOUT_SECONDS, self._drop_if_idle)

    def data_received(self, data: bytes) -> None:
        if not self._lingering.lingers:
            super().data_received(data)

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def _restart_timer(self) -> None:
        self._idle_timer.cancel()
        self._idle_timer = self.loop.call_later(IDLE_TIMEOUT_SECONDS, self._drop_if_idle)

    def _drop_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_started or self.flow.write_paused:
            self.transport.abort()
        else:
            self._restart_timer()
