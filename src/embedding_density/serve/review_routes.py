"""The review page, and the routes that it calls."""

import asyncio
from typing import Annotated

import numpy as np
from fastapi import FastAPI, HTTPException, Query, Request, Response
from pydantic import BaseModel, ValidationError

from ..data.images.decode import THUMBNAIL_SIDE
from ..data.labels import NO_CLASS
from ..report import text
from ..report.previews import LARGE_SIDE, base_preview, make_preview
from ..review.session import AUDIT_STEP, BLIND, Conflict, Review
from .app import json_response, make_app, page_response
from .settings import Settings
from .uploads import UploadBudget

_MAX_CARDS = 200
_PAGE_TERMS = ("base set", "confidence", "familiarity", "uncertain", "unfamiliar", "neighbors' vote", "candidates")


class _Change(BaseModel, extra="forbid"):
    """An item's new label, and the one that the page showed. None is no label, and "" a skip."""

    key: str
    label: str | None
    previous: str | None = None


class ReviewRoutes:
    """The route handlers of one review."""

    def __init__(self, review: Review, settings: Settings) -> None:
        self._review, self._settings, self._upload_budget = review, settings, UploadBudget(settings)

    def app(self) -> FastAPI:
        app = make_app(self._settings)
        app.get("/")(self.page)
        for handler in (self.setup, self.progress, self.items, self.preview):
            app.get(f"/{handler.__name__}")(handler)
        app.post("/label")(self.label)
        return app

    def page(self) -> Response:
        return page_response("review", _PAGE_TERMS)

    def setup(self) -> Response:
        """The classes, and the labels' file."""
        review = self._review
        classes = review.choices.listed(review.labels().values())
        return json_response({"classes": classes, "no_class": NO_CLASS, "file": str(review.file.path)})

    def progress(self) -> Response:
        """How many items are done, and the audit's verdict so far."""
        review = self._review
        counts = {status: len(review.find(status)) for status in ("labeled", "skipped")}
        is_under_way = len(review.find("open", BLIND)) > 0
        audit = review.audit(in_steps=is_under_way)
        note = f" It is updated every {AUDIT_STEP} labels." if audit and is_under_way else ""
        verdict = {"audit": text.describe_audit_so_far(audit) + note, "verdict": audit and audit.verdict}
        return json_response({"total": len(review.queue), **counts, **verdict})

    def items(
        self,
        status: str = "",
        reason: str = "",
        of_class: Annotated[str, Query(alias="class")] = "",
        search: str = "",
        after: str = "",
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=0, le=_MAX_CARDS)] = 60,
    ) -> Response:
        """The cards of some of the items that pass the filters, in the queue's order, from after a given key."""
        review = self._review
        found = review.find(status, reason, of_class, search)
        start = offset + (int(np.searchsorted(found, review.position(after), "right")) if after else 0)
        return json_response(
            {"total": len(found), "cards": list(map(review.card, found[start : start + limit].tolist()))}
        )

    def preview(self, item: str = "", base: str = "", large: bool = False) -> Response:
        """The picture or text of an item by its key, or of a base item by its id."""
        review, side = self._review, LARGE_SIDE if large else 2 * THUMBNAIL_SIDE
        if base:
            return json_response(base_preview(review.base_set, base, side).to_json())
        return json_response(make_preview(review.queue.content(review.position(item)), side).to_json())

    async def label(self, request: Request) -> Response:
        """Change an item's label, and answer with its card once that is on disk."""
        with self._upload_budget.receiving(request) as chunks:
            try:
                change = _Change.model_validate_json(b"".join([chunk async for chunk in chunks]))
            except ValidationError:
                raise HTTPException(422, "Send a JSON object with key, label and previous.") from None
        review = self._review
        try:
            await asyncio.to_thread(review.set_label, change.key, change.label, change.previous)
        except Conflict as error:
            return json_response({"detail": str(error), "card": review.card(review.position(change.key))}, 409)
        return json_response(review.card(review.position(change.key)))
