"""Receiving a request's body, within limits of size, count and time."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect

from .settings import SECONDS_OF_SILENCE, Settings

_SLOWEST_BYTES_A_SECOND = 50_000
_OTHER_FIELDS = 8


def overloaded(cause: str = "The server is overloaded.") -> HTTPException:
    return HTTPException(503, f"{cause} Try again shortly.", {"Retry-After": "1"})


def too_many_items(settings: Settings) -> HTTPException:
    return HTTPException(413, f"A request may hold at most {settings.max_items:,} items. Send several.")


class Part(NamedTuple):
    field: str
    filename: str | None
    content: bytes


class Intake:
    """Counts the bytes of all requests in hand. Only the event loop touches it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.held = 0

    @contextmanager
    def receiving(self, request: Request) -> Iterator[AsyncIterator[bytes]]:
        """The body's chunks, which count as held until the request is answered."""
        size = 0

        async def chunks() -> AsyncIterator[bytes]:
            nonlocal size
            self._check(stated := int(request.headers.get("content-length", 0)), stated)
            async for chunk in _in_time(request):
                self._check(size + len(chunk), len(chunk))
                size, self.held = size + len(chunk), self.held + len(chunk)
                yield chunk

        try:
            yield chunks()
        finally:
            self.held -= size

    def _check(self, size: int, more: int) -> None:
        if size > self._settings.max_bytes:
            raise HTTPException(413, f"A request may have at most {self._settings.max_megabytes} MB. Send several.")
        if self.held + more > self._settings.bytes_in_hand:
            raise overloaded()


async def _in_time(request: Request) -> AsyncIterator[bytes]:
    stream, deadline = request.stream(), time.monotonic() + SECONDS_OF_SILENCE
    while True:
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                chunk = await anext(stream)
        except StopAsyncIteration:
            return
        except TimeoutError, ClientDisconnect:
            raise HTTPException(408, "The body came too slowly, or broke off.", {"Connection": "close"}) from None
        # Each byte earns time, but no more than one silence's worth, so that a trickle ends too.
        deadline = min(deadline + len(chunk) / _SLOWEST_BYTES_A_SECOND, time.monotonic() + SECONDS_OF_SILENCE)
        yield chunk


async def read_parts(content_type: str, chunks: AsyncIterator[bytes], settings: Settings) -> list[Part]:
    """In memory. Starlette's reader would write uploads to disk, and drop a last part that is cut short."""
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise HTTPException(400, "The multipart Content-Type names no boundary.")
    collector = _Collector(settings)
    try:
        parser = MultipartParser(boundary, collector.callbacks())
        async for chunk in chunks:
            parser.write(chunk)
    except FormParserError as error:
        raise HTTPException(400, f"The multipart body is malformed: {error}.") from None
    if not collector.has_ended:
        raise HTTPException(400, "The multipart body ends before its closing boundary.")
    return collector.parts


class _Collector:
    def __init__(self, settings: Settings) -> None:
        self.parts: list[Part] = []
        self.has_ended = False
        self._settings, self._items = settings, 0
        self._headers, self._content = bytearray(), bytearray()
        self._names: dict[bytes, bytes] = {}

    def callbacks(self) -> Any:
        def add_to(buffer: bytearray) -> Any:
            return lambda data, start, end: buffer.extend(data[start:end])

        value = bytearray()

        def end_header() -> None:
            if self._headers.lower() == b"content-disposition":
                self._names = parse_options_header(bytes(value))[1]
            self._headers.clear()
            value.clear()

        return {
            "on_header_field": add_to(self._headers),
            "on_header_value": add_to(value),
            "on_header_end": end_header,
            "on_headers_finished": self._count,
            "on_part_data": add_to(self._content),
            "on_part_end": self._end_part,
            "on_end": lambda: setattr(self, "has_ended", True),
        }

    def _count(self) -> None:
        self._items += self._names.get(b"name") in (b"files", b"texts")
        if self._items > self._settings.max_items or len(self.parts) > 3 * self._settings.max_items + _OTHER_FIELDS:
            raise too_many_items(self._settings)

    def _end_part(self) -> None:
        field, filename = (self._names.get(key) for key in (b"name", b"filename"))
        self.parts.append(
            Part(_text(field or b""), None if filename is None else _text(filename), bytes(self._content))
        )
        self._names = {}
        self._content.clear()


def _text(header: bytes) -> str:
    return header.decode(errors="backslashreplace")
