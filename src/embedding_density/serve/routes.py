"""The HTTP routes: /predict, /health, /drift, /drift/reset, /metrics, /base, and the page at /."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow.compute as pc
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic_core import to_json

from .. import __version__
from ..data.storage.s3 import StoreError
from ..errors import InputError, UnavailableError, translate_memory_errors
from ..gate.features import FeatureExtractor
from ..report.galleries import make_tile
from ..report.html import templates
from . import requests, responses
from .auth import SECURITY_HEADERS, check_access
from .batching import DecisionRows
from .metrics import ServerMetrics
from .service import Service
from .settings import Settings
from .uploads import UploadBudget, overloaded, read_parts

_ERRORS = {
    400: "The body is malformed.",
    408: "The body came too slowly.",
    413: "Too many bytes or items.",
    415: "Neither multipart nor JSON.",
    422: "The fields do not suit the gate.",
    503: "Not ready, overloaded, out of memory, or a store is down. See Retry-After.",
}


class Routes:
    """The route handlers and the state that they share. `service` is None until the gate has loaded."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.server_metrics, self._upload_budget = settings, ServerMetrics(), UploadBudget(settings)
        self.service: Service | None = None

    def app(self) -> FastAPI:
        """Build the FastAPI app, with the access check in front of the routes."""

        async def allowed(request: Request) -> None:
            check_access(request, self.settings)

        bearer = [Depends(HTTPBearer(auto_error=False))] if self.settings.token else []  # for OpenAPI only
        app = FastAPI(
            title="embedding-density",
            version=__version__,
            dependencies=[Depends(allowed), *bearer],
            # Those pages load their scripts from the internet.
            docs_url=None,
            redoc_url=None,
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
            exception_handlers={InputError: _unprocessable, RequestValidationError: _no_id},
        )
        answers, body = _openapi_responses(list[responses.Decision]), requests.request_schema()
        app.post("/predict", responses=answers, openapi_extra=body)(self.predict)
        app.get("/health", responses=_openapi_responses(responses.Health, 503))(self.health)
        app.get("/drift", responses=_openapi_responses(responses.Stream, 503))(self.drift)
        app.post("/drift/reset", responses=_openapi_responses(responses.Stream, 503))(self.reset_drift)
        app.get("/metrics", response_class=Response)(self.metrics)
        app.get("/base", response_class=Response)(self.base_item)
        app.get("/", response_class=HTMLResponse)(self.page)
        return app

    def _ready(self) -> Service:
        """Get the service, or refuse with 503 while the gate loads."""
        if self.service is None:
            raise overloaded("The gate is still loading.")
        return self.service

    async def predict(self, request: Request) -> Response:
        """One decision for each item, in the order given."""
        started, status = time.monotonic(), 500
        try:
            service = self._ready()
            service.batcher.check_room()
            with self._upload_budget.receiving(request) as chunks, _unavailable_as_503():
                extractor = service.pipeline.extractor(*await self._read_request(request, chunks))
                response = _json(await _await_decisions(request, service, extractor))
            status = 200
            self.server_metrics.latency.observe(time.monotonic() - started)
            return response
        except (HTTPException, InputError) as error:
            status = getattr(error, "status_code", 422)
            raise
        finally:
            self.server_metrics.requests.labels(status).inc()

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
        return _json({"status": "ready"})

    def drift(self) -> Response:
        """The stream monitor, after all items that were answered so far."""
        return _json(self._ready().drift_feeder.status())

    def reset_drift(self) -> Response:
        """Clear the monitor's alarm and its evidence."""
        with _unavailable_as_503():
            return _json(self._ready().drift_feeder.status(reset=True))

    def metrics(self) -> Response:
        """In Prometheus's text format."""
        service = self._ready()
        content = self.server_metrics.render(service.drift_feeder.status() | {"queue_depth": len(service.batcher)})
        return Response(content, headers=SECURITY_HEADERS, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def base_item(self, id: str) -> Response:
        """A base item by its id: a small JPEG, or the start of its text."""
        base_set = self._ready().pipeline.base_set
        row = pc.index(base_set.column("id"), id).as_py()
        with _unavailable_as_503():
            tile = make_tile(id, "", base_set.previews(np.array([row]))[0]) if row >= 0 else None
        if not tile or not (tile.jpeg or tile.text):
            raise HTTPException(404, "The base set has no picture or text by that id.")
        media_type = "image/jpeg" if tile.jpeg else "text/plain"
        return Response(tile.jpeg or tile.text, headers=SECURITY_HEADERS, media_type=media_type)

    def page(self) -> Response:
        """A page to try an image or a text."""
        nonce, pipeline = secrets.token_urlsafe(), self.service and self.service.pipeline
        policy = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src blob: data:; "
            "connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
        )
        template = templates().get_template("try.html")
        page = template.render(
            nonce=nonce,
            needs_token=bool(self.settings.token),
            is_ready=bool(pipeline),
            modality=pipeline and pipeline.base_set.modality,
            needs_outputs=pipeline and not pipeline.has_classifier,
            outputs=pipeline and pipeline.spec.outputs,
            width=pipeline and pipeline.spec.classes.width,
        )
        return HTMLResponse(page, headers=SECURITY_HEADERS | {"Content-Security-Policy": policy})


@contextmanager
def _unavailable_as_503() -> Iterator[None]:
    """Answer 503 if memory runs out or a store fails. A caller names no store, so that is never the caller's fault."""
    try:
        with translate_memory_errors():
            yield
    except (UnavailableError, StoreError) as error:
        raise overloaded(str(error)) from error


async def _await_decisions(request: Request, service: Service, extractor: FeatureExtractor) -> DecisionRows:
    """Queue a request and wait for its decisions. Withdraw it if the client hangs up first."""
    job = service.batcher.submit(extractor)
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


def _json(content: Any) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), headers=SECURITY_HEADERS, media_type="application/json")


def _openapi_responses(answer: Any, *refusals: int) -> dict[int | str, dict[str, Any]]:
    """Describe a route's responses for OpenAPI: `answer` for 200, and the given error codes or else all of them."""
    errors: dict[int | str, dict[str, Any]] = {
        code: {"model": responses.Refusal, "description": _ERRORS[code]} for code in refusals or _ERRORS
    }
    return {200: {"model": answer}, **errors}


async def _unprocessable(request: Request, error: Exception) -> Response:
    """Answer an `InputError` with 422 and its message."""
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, 422)


async def _no_id(request: Request, error: Exception) -> Response:
    """Answer FastAPI's own validation error, which only /base without an id can raise."""
    return JSONResponse({"detail": "Name the base item, as in /base?id=cat/1.jpg."}, 422)
