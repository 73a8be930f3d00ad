"""The HTTP routes: /predict, /health, /drift, /drift/reset, /metrics, /base, and the page with its own."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from ..data.items import Items
from ..data.storage.s3 import StoreError
from ..errors import InputError, UnavailableError, translate_memory_errors
from ..report.previews import base_preview
from . import requests, responses
from .app import json_response, make_app, page_response
from .auth import SECURITY_HEADERS
from .batching import DecisionRows
from .metrics import ServerMetrics
from .service import Service
from .settings import Settings
from .status import describe_status, trial_cards
from .uploads import UploadBudget, overloaded, read_parts

_ERRORS = {
    400: "The body is malformed.",
    408: "The body came too slowly.",
    413: "Too many bytes or items.",
    415: "Neither multipart nor JSON.",
    422: "The fields do not suit the gate.",
    503: "Not ready, overloaded, out of memory, or a store is down. See Retry-After.",
}
_PAGE_TERMS = (
    *("base set", "calibration set", "certified", "confidence", "familiarity", "uncertain", "unfamiliar"),
    *("groups", "p-value", "alpha"),
)


class Routes:
    """The route handlers and the state that they share. `service` is None until the gate has loaded."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.server_metrics, self._upload_budget = settings, ServerMetrics(), UploadBudget(settings)
        self.service: Service | None = None

    def app(self) -> FastAPI:
        """Build the FastAPI app."""
        app = make_app(self.settings)
        answers, body = _openapi_responses(list[responses.Decision]), requests.request_schema()
        app.post("/predict", responses=answers, openapi_extra=body)(self.predict)
        app.get("/health", responses=_openapi_responses(responses.Health, 503))(self.health)
        app.get("/drift", responses=_openapi_responses(responses.Stream, 503))(self.drift)
        app.post("/drift/reset", responses=_openapi_responses(responses.Stream, 503))(self.reset_drift)
        app.get("/metrics", response_class=Response)(self.metrics)
        app.get("/base", response_class=Response)(self.base_item)
        app.get("/", response_class=HTMLResponse)(self.page)
        # Only the page uses these.
        app.get("/status", include_in_schema=False)(self.status)
        app.post("/try", include_in_schema=False)(self.try_out)
        return app

    def _ready(self) -> Service:
        """Get the service, or refuse with 503 while the gate loads."""
        if self.service is None:
            raise overloaded("The gate is still loading.")
        return self.service

    async def predict(self, request: Request) -> Response:
        """One decision for each item, in the order given."""
        started, status, failure = time.monotonic(), 500, "The server failed; see its output."
        try:
            response = json_response((await self._decide(request, is_trial=False))[1])
            status = 200
            self.server_metrics.latency.observe(time.monotonic() - started)
            return response
        except (HTTPException, InputError) as error:
            status, failure = getattr(error, "status_code", 422), getattr(error, "detail", str(error))
            raise
        finally:
            self.server_metrics.requests.labels(status).inc()
            if status != 200 and self.service:
                self.service.traffic.add_failure(failure)

    async def try_out(self, request: Request) -> Response:
        """Decide as /predict does, but keep no record, and answer with cards."""
        items, rows = await self._decide(request, is_trial=True)
        return json_response(await asyncio.to_thread(trial_cards, self._ready().pipeline, items, rows))

    async def _decide(self, request: Request, *, is_trial: bool) -> tuple[Items, DecisionRows]:
        service = self._ready()
        service.batcher.check_room()
        with self._upload_budget.receiving(request) as chunks, _unavailable_as_503():
            extractor = service.pipeline.extractor(*await self._read_request(request, chunks))
            return extractor.items, await _await_decisions(
                request, service, service.batcher.submit(extractor, is_trial)
            )

    async def _read_request(self, request: Request, chunks: AsyncIterator[bytes]) -> requests.PredictRequest:
        """Read the body, and parse it by its content type."""
        content_type = request.headers.get("content-type", "")
        kind = content_type.partition(";")[0].strip().lower()
        if kind == "multipart/form-data":
            return requests.from_form(await read_parts(content_type, chunks, self.settings), self.settings)
        if kind == "application/json":
            return requests.from_json(b"".join([chunk async for chunk in chunks]), self.settings)
        raise HTTPException(415, "Send multipart/form-data with 'files', or application/json.")

    async def health(self) -> Response:
        """503 until the gate and its models have loaded."""
        self._ready()
        return json_response({"status": "ready"})

    def drift(self) -> Response:
        """The stream monitor, after all items that were answered so far."""
        return json_response(self._ready().drift_feeder.status())

    def reset_drift(self) -> Response:
        """Clear the monitor's alarm and its evidence."""
        with _unavailable_as_503():
            return json_response(self._ready().drift_feeder.status(reset=True))

    def metrics(self) -> Response:
        """In Prometheus's text format."""
        service = self._ready()
        content = self.server_metrics.render(service.drift_feeder.status() | {"queue_depth": len(service.batcher)})
        return Response(content, headers=SECURITY_HEADERS, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def base_item(self, id: str) -> Response:
        """A base item by its id: a small JPEG, or the start of its text."""
        with _unavailable_as_503():
            preview = base_preview(self._ready().pipeline.base_set, id)
        if not (preview.jpeg or preview.text):
            raise HTTPException(404, "The base set has no picture or text by that id.")
        media_type = "image/jpeg" if preview.jpeg else "text/plain"
        return Response(preview.jpeg or preview.text, headers=SECURITY_HEADERS, media_type=media_type)

    def status(self) -> Response:
        """All that the page says of the gate's health."""
        return json_response(describe_status(self._ready(), self.settings))

    def page(self) -> Response:
        """A page with the gate's health, on which to try an image or a text."""
        return page_response("server", _PAGE_TERMS)


@contextmanager
def _unavailable_as_503() -> Iterator[None]:
    """Answer 503 if memory runs out or a store fails. A caller names no store, so that is never the caller's fault."""
    try:
        with translate_memory_errors():
            yield
    except (UnavailableError, StoreError) as error:
        raise overloaded(str(error)) from error


async def _await_decisions(request: Request, service: Service, job: Future[DecisionRows]) -> DecisionRows:
    """Wait for a queued request's decisions. Withdraw it if the client hangs up first."""
    # The body has been read, so the only message left is that the client is gone.
    hang_up: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    answer = asyncio.wrap_future(job)
    try:
        await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
    finally:
        hang_up.cancel()
    if not answer.done():
        service.batcher.withdraw(job)
        answer.cancel()
        raise HTTPException(499, "The client hung up.")
    return answer.result()


def _openapi_responses(answer: Any, *refusals: int) -> dict[int | str, dict[str, Any]]:
    """Describe a route's responses for OpenAPI: `answer` for 200, and the given error codes or else all of them."""
    errors: dict[int | str, dict[str, Any]] = {
        code: {"model": responses.Refusal, "description": _ERRORS[code]} for code in refusals or _ERRORS
    }
    return {200: {"model": answer}, **errors}
