"""From a request's fields to the items and outputs that a gate takes. No field is ever a path or a URL."""

import json
from typing import Any, NamedTuple

from fastapi import HTTPException
from pydantic import BaseModel, Field, StrictInt, StrictStr, ValidationError

from ..data.items import Items, from_embeddings, from_several_embeddings
from ..data.texts import from_texts
from ..errors import InputError, first_line, some
from .bodies import Part, too_many_items
from .settings import Settings

Matrix = list[list[float]]
_OUTPUTS = ("logits", "probabilities", "predictions", "confidence")
# In a form, each of these may also come as one plain value for each item.
_REPEATABLE = ("ids", "predictions", "confidence")


class Fields(BaseModel, extra="forbid"):
    """Each list has one entry for each item. Outputs take the place of running the gate's classifier."""

    texts: list[StrictStr | None] | None = None
    embeddings: Matrix | list[Matrix] | None = Field(
        None, union_mode="left_to_right", description="For a gate of several indexes, one matrix for each."
    )
    ids: list[StrictStr | StrictInt] | None = Field(None, description="By default, file names or positions.")
    logits: Matrix | list[float] | None = Field(None, union_mode="left_to_right")
    probabilities: Matrix | list[float] | None = Field(None, union_mode="left_to_right")
    predictions: list[StrictStr | StrictInt | bool] | None = None
    confidence: list[float] | None = None


class Question(NamedTuple):
    items: Items
    outputs: dict[str, Any]


def from_json(body: bytes, settings: Settings) -> Question:
    return _question(_parsed(body, "The body"), [], settings)


def from_form(parts: list[Part], settings: Settings) -> Question:
    files, given = [], dict[str, list[str]]()
    for part in parts:
        if part.field == "files" and part.filename is None:
            raise InputError("Each of 'files' must be an uploaded file, with a name. The server reads no path or URL.")
        if part.field == "files":
            files.append(part)
        elif part.filename is not None and part.field not in Fields.model_fields:
            raise InputError(f"Upload images in the field 'files', not {some([part.field])}.")
        else:
            given.setdefault(part.field, []).append(_decoded(part))
    return _question({name: _field(name, values) for name, values in given.items()}, files, settings)


def _decoded(part: Part) -> str:
    try:
        return part.content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"The field {some([part.field])} is not UTF-8 text. Send numbers as JSON.") from None


def _field(name: str, values: list[str]) -> Any:
    is_plain = len(values) > 1 or not values[0].lstrip().startswith("[")
    if name == "texts" or name not in Fields.model_fields or (name in _REPEATABLE and is_plain):
        return values
    if len(values) > 1:
        raise InputError(f"The field {name!r} comes {len(values)} times. Send it once, with a row for each item.")
    return _parsed(values[0], f"The field {name!r}")


def _parsed(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"{what} is not valid JSON: {first_line(error)}.") from None


def _question(given: Any, files: list[Part], settings: Settings) -> Question:
    if not isinstance(given, dict):
        raise InputError('The body must be a JSON object, such as {"texts": ["..."]}.')
    if any(isinstance(value, list) and len(value) > settings.max_items for value in given.values()):
        raise too_many_items(settings)
    try:
        fields = Fields.model_validate(given)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(str(step) for step in first["loc"] if isinstance(step, int) or "[" not in step)
        raise InputError(
            f"The field {some([where[:100]])} is wrong: {first['msg']}. The fields are files (multipart only), "
            f"{', '.join(Fields.model_fields)}; see /openapi.json."
        ) from None
    items = _items(fields, files)
    if len(items) > settings.max_items:
        raise too_many_items(settings)
    return Question(items.given(None, fields.ids), {name: getattr(fields, name) for name in _OUTPUTS})


def _items(fields: Fields, files: list[Part]) -> Items:
    if sum(map(bool, (files, fields.texts, fields.embeddings))) != 1:
        raise InputError("Send exactly one of files, texts and embeddings, with at least one item.")
    if fields.embeddings:
        is_several = fields.embeddings[0] and isinstance(fields.embeddings[0][0], list)
        return from_several_embeddings(fields.embeddings) if is_several else from_embeddings(fields.embeddings)
    if fields.texts:
        return from_texts(fields.texts)
    ids = [file.filename or str(position) for position, file in enumerate(files)]
    return Items(ids=ids, contents=[file.content for file in files])


def request_schema() -> dict[str, Any]:
    """For OpenAPI, since the route reads its body itself."""
    as_json = Fields.model_json_schema()
    form = {
        name: {"type": "string", "description": "As in the JSON body, as JSON text."} for name in Fields.model_fields
    }
    lists = {
        "files": {"type": "array", "items": {"type": "string", "format": "binary"}},
        "texts": {"type": "array", "items": {"type": "string"}},
    }
    content = {"multipart/form-data": {"type": "object", "properties": form | lists}, "application/json": as_json}
    return {
        "requestBody": {"required": True, "content": {kind: {"schema": schema} for kind, schema in content.items()}}
    }
