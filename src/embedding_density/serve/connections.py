"""How a connection ends: never before the client can read its answer, and never much later."""

from contextlib import suppress
from typing import Any, cast

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from .settings import SECONDS_OF_SILENCE


class _Lingering:
    """A transport that, closed while a body still comes, takes the rest. A reset would hide the refusal."""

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
    """Drops a connection on which no request is being worked on. uvicorn waits forever for headers, or for a reader."""

    def connection_made(self, transport: Any) -> None:
        self._closing = _Lingering(transport, self.conn)
        super().connection_made(cast(Any, self._closing))
        self._patience = self.loop.call_later(SECONDS_OF_SILENCE, self._drop_if_idle)

    def data_received(self, data: bytes) -> None:
        if not self._closing.lingers:
            super().data_received(data)

    def on_response_complete(self) -> None:
        self._wait_again()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._patience.cancel()
        super().connection_lost(exc)

    def _wait_again(self) -> None:
        self._patience.cancel()
        self._patience = self.loop.call_later(SECONDS_OF_SILENCE, self._drop_if_idle)

    def _drop_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_started or self.flow.write_paused:
            self.transport.abort()
        else:
            self._wait_again()
