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

from .settings import IDLE_TIMEOUT_SECONDS, Settings

_MIN_BYTES_PER_SECOND = 50_000
_MAX_OTHER_FIELDS = 8


def overloaded(cause: str = "The server is overloaded.") -> HTTPException:
    """Make the 503 error that asks the client to retry."""
    return HTTPException(503, f"{cause} Try again shortly.", {"Retry-After": "1"})


def too_many_items(settings: Settings) -> HTTPException:
    """Make the 413 error for a request with more than `max_items`."""
    return HTTPException(413, f"A request may hold at most {settings.max_items:,} items. Send several.")


class Part(NamedTuple):
    """One part of a multipart form. `filename` is None for a plain field."""

    field: str
    filename: str | None
    content: bytes


class UploadBudget:
    """Limits the bytes of each request, and of all open requests together. Only the event loop touches it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.held = 0

    @contextmanager
    def receiving(self, request: Request) -> Iterator[AsyncIterator[bytes]]:
        """Give the body's chunks, which count against the budget until the block ends."""
        size = 0

        async def chunks() -> AsyncIterator[bytes]:
            nonlocal size
            self._check(stated := int(request.headers.get("content-length", 0)), stated)
            async for chunk in _read_with_deadline(request):
                self._check(size + len(chunk), len(chunk))
                size, self.held = size + len(chunk), self.held + len(chunk)
                yield chunk

        try:
            yield chunks()
        finally:
            self.held -= size

    def _check(self, size: int, more: int) -> None:
        """Refuse with 413 if a body of `size` is too large, or with 503 if `more` bytes exceed the shared budget."""
        if size > self._settings.max_bytes:
            raise HTTPException(413, f"A request may have at most {self._settings.max_megabytes} MB. Send several.")
        if self.held + more > self._settings.max_total_bytes:
            raise overloaded()


async def _read_with_deadline(request: Request) -> AsyncIterator[bytes]:
    """Yield the body's chunks, or refuse with 408 if they stall, trickle or break off."""
    stream, deadline = request.stream(), time.monotonic() + IDLE_TIMEOUT_SECONDS
    while True:
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                chunk = await anext(stream)
        except StopAsyncIteration:
            return
        except TimeoutError, ClientDisconnect:
            raise HTTPException(408, "The body came too slowly, or broke off.", {"Connection": "close"}) from None
        # Each byte earns time, but no more than one silence's worth, so that a trickle ends too.
        deadline = min(deadline + len(chunk) / _MIN_BYTES_PER_SECOND, time.monotonic() + IDLE_TIMEOUT_SECONDS)
        yield chunk


async def read_parts(content_type: str, chunks: AsyncIterator[bytes], settings: Settings) -> list[Part]:
    """Parse a multipart body in memory.

    Starlette's parser would write uploads to disk, and drop a last part that is cut short.
    """
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise HTTPException(400, "The multipart Content-Type names no boundary.")
    collector = _PartCollector(settings)
    try:
        parser = MultipartParser(boundary, collector.callbacks())
        async for chunk in chunks:
            parser.write(chunk)
    except FormParserError as error:
        raise HTTPException(400, f"The multipart body is malformed: {error}.") from None
    if not collector.has_ended:
        raise HTTPException(400, "The multipart body ends before its closing boundary.")
    return collector.parts


class _PartCollector:
    """Assembles `Part`s from the callbacks of python-multipart, and refuses too many as they arrive."""

    def __init__(self, settings: Settings) -> None:
        self.parts: list[Part] = []
        self.has_ended = False
        self._settings, self._items = settings, 0
        self._header_name, self._content = bytearray(), bytearray()
        self._disposition: dict[bytes, bytes] = {}

    def callbacks(self) -> Any:
        def add_to(buffer: bytearray) -> Any:
            return lambda data, start, end: buffer.extend(data[start:end])

        value = bytearray()

        def end_header() -> None:
            if self._header_name.lower() == b"content-disposition":
                self._disposition = parse_options_header(bytes(value))[1]
            self._header_name.clear()
            value.clear()

        return {
            "on_header_field": add_to(self._header_name),
            "on_header_value": add_to(value),
            "on_header_end": end_header,
            "on_headers_finished": self._check_item_limit,
            "on_part_data": add_to(self._content),
            "on_part_end": self._end_part,
            "on_end": lambda: setattr(self, "has_ended", True),
        }

    def _check_item_limit(self) -> None:
        self._items += self._disposition.get(b"name") in (b"files", b"texts")
        if self._items > self._settings.max_items or len(self.parts) > 3 * self._settings.max_items + _MAX_OTHER_FIELDS:
            raise too_many_items(self._settings)

    def _end_part(self) -> None:
        field, filename = self._disposition.get(b"name", b""), self._disposition.get(b"filename")
        content = bytes(self._content)
        self.parts.append(Part(_decode(field), None if filename is None else _decode(filename), content))
        self._disposition = {}
        self._content.clear()


def _decode(header: bytes) -> str:
    return header.decode(errors="backslashreplace")
