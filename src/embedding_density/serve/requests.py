"""Parsing a /predict request into items and classifier outputs. No field is ever read as a path or a URL."""

import codecs
import io
import json
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic_core
from fastapi import HTTPException
from pydantic import BaseModel, Field, StrictInt, StrictStr, ValidationError

from ..arrays import Floats, as_floats
from ..data.contents import Text
from ..data.items import Items, from_several_embeddings
from ..data.sources.text import from_texts
from ..errors import InputError, first_line, preview
from .settings import Settings
from .uploads import Part, too_many_items

# Without fail_fast, each wrong cell would get a report of its own. JavaScript writes NaN as null.
Row = Annotated[list[float | None], Field(fail_fast=True)]
Matrix = Annotated[list[Row], Field(fail_fast=True)]
# Parsed, a value takes over ten times its shortest spelling.
_MAX_VALUES = 5_000_000
Name = Annotated[StrictStr, Field(max_length=4096)]
_OUTPUT_FIELDS = ("logits", "probabilities", "predictions", "confidence")
# In a form, these may also come as .npy files.
_MATRIX_FIELDS = ("embeddings", "logits", "probabilities")
# In a form, each of these may also come as one plain value for each item.
_REPEATABLE_FIELDS = ("ids", "groups", "predictions", "confidence")


class Fields(BaseModel, extra="forbid"):
    """The fields of a /predict request, with one entry for each item. Given outputs replace the classifier's run."""

    texts: list[StrictStr | None] | None = None
    embeddings: Matrix | Annotated[list[Matrix], Field(fail_fast=True)] | None = Field(
        None, union_mode="left_to_right", description="For a gate of several indexes, one matrix for each."
    )
    ids: list[Name | StrictInt] | None = Field(None, description="By default, file names or positions.")
    groups: list[Name | StrictInt | None] | None = Field(
        None, description="Dependent items, such as one patient's, share a name. Drift counts each group once."
    )
    logits: Matrix | Row | None = Field(None, union_mode="left_to_right")
    probabilities: Matrix | Row | None = Field(None, union_mode="left_to_right")
    predictions: list[Name | StrictInt | bool | None] | None = None
    confidence: list[float | None] | None = None


class PredictRequest(NamedTuple):
    """A parsed request: its items, and the classifier's outputs by field name (None if not given)."""

    items: Items
    outputs: dict[str, Any]


def from_json(body: bytes, settings: Settings) -> PredictRequest:
    """Parse an application/json body."""
    return _build_request(_parse_json(body, "The body"), [], settings, {})


def from_form(parts: list[Part], settings: Settings) -> PredictRequest:
    """Parse the parts of a multipart form: uploaded images, .npy matrices, and plain or JSON fields."""
    files, given = [], dict[str, list[bytes]]()
    for part in parts:
        if part.field == "files" and part.filename is None:
            raise InputError("Each of 'files' must be an uploaded file, with a name. The server reads no path or URL.")
        if part.field == "files":
            files.append(part)
        elif part.filename is not None and part.field not in Fields.model_fields:
            raise InputError(f"Upload images in the field 'files', not {preview([part.field])}.")
        else:
            given.setdefault(part.field, []).append(part.content)
    arrays = {
        name: _read_npy_files(f"The field {name!r}", given.pop(name), settings)
        for name in _MATRIX_FIELDS
        if name in given and given[name][0].startswith(np.lib.format.MAGIC_PREFIX)
    }
    return _build_request({name: _parse_field(name, values) for name, values in given.items()}, files, settings, arrays)


def _read_npy_files(what: str, files: list[bytes], settings: Settings) -> list[Floats]:
    """Read a field's .npy files as float arrays, within the limits on items and values. Pickles are refused."""
    try:
        arrays = [np.lib.format.read_array(io.BytesIO(content), allow_pickle=False) for content in files]
    except Exception as error:  # a header is parsed as Python, and may state any size
        raise HTTPException(400, f"{what} is not a whole .npy file of numbers: {first_line(error)}.") from None
    if any(array.ndim and len(array) > settings.max_items for array in arrays):
        raise too_many_items(settings)
    if sum(array.size for array in arrays) > _MAX_VALUES:
        raise _too_many_values(what)
    if not all(array.size for array in arrays):
        raise InputError(f"{what} is an empty array. Send at least one item.")
    floats = (as_floats(array, what) for array in arrays)
    return [array.astype(np.float32 if array.itemsize <= 4 else np.float64) for array in floats]


def _parse_field(name: str, values: list[bytes]) -> Any:
    """Parse a form field: as one plain value for each item where that is allowed, or else as JSON."""
    first = values[0].strip()
    is_plain = len(values) > 1 or not (first.startswith(b"[") and first.endswith(b"]"))
    if name == "texts" or name not in Fields.model_fields or (name in _REPEATABLE_FIELDS and is_plain):
        # A text that is not UTF-8 then gets its own row.
        return [value.decode("utf-8-sig", "surrogateescape") for value in values]
    if len(values) > 1:
        raise _repeated(name, values)
    return _parse_json(first, f"The field {name!r}")


def _repeated(name: str, values: list[Any]) -> InputError:
    return InputError(f"The field {name!r} comes {len(values)} times. Send it once, with a row for each item.")


def _too_many_values(what: str) -> HTTPException:
    return HTTPException(413, f"{what} may hold at most {_MAX_VALUES:,} values. Send several requests.")


def _parse_json(content: bytes, what: str) -> Any:
    """Parse JSON, after refusing with 413 what would hold too many values."""
    if content.count(b",") + 4 * (content.count(b"[") + content.count(b"{")) > _MAX_VALUES:
        raise _too_many_values(what)
    # pydantic reads numbers several times faster, but would refuse a whole request for half an emoji.
    parse = json.loads if b"\\u" in content else pydantic_core.from_json
    try:
        return parse(content.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"{what} is not valid JSON: {first_line(error)}.") from None


def _build_request(
    given: Any, files: list[Part], settings: Settings, arrays: dict[str, list[Floats]]
) -> PredictRequest:
    """Validate the `given` fields, join them with the uploaded `files` and .npy `arrays`, and check the limits."""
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
            f"The field {preview([where[:100]])} is wrong: {first['msg']}. The fields are files (multipart only), "
            f"{', '.join(Fields.model_fields)}; see /openapi.json."
        ) from None
    matrices = arrays.pop("embeddings", None) or _as_matrices(fields.embeddings)
    outputs = {name: getattr(fields, name) for name in _OUTPUT_FIELDS}
    for name, values in arrays.items():
        if len(values) > 1:
            raise _repeated(name, values)
        outputs[name] = values[0]
    items = _make_items(files, fields.texts, matrices)
    if len(items) > settings.max_items:
        raise too_many_items(settings)
    if count_characters(items) > settings.max_characters:
        raise HTTPException(413, f"A request may hold at most {settings.max_characters:,} characters. Send several.")
    return PredictRequest(items.given(None, fields.ids, fields.groups), outputs)


def _as_matrices(embeddings: Any) -> list[Any]:
    """Turn the `embeddings` field into a list with one matrix for each index."""
    if not embeddings:
        return []
    return list(embeddings) if embeddings[0] and isinstance(embeddings[0][0], list) else [embeddings]


def _make_items(files: list[Part], texts: list[str | None] | None, matrices: list[Any]) -> Items:
    """Make the items from whichever one of images, texts and embeddings was sent."""
    if sum(map(bool, (files, texts, matrices))) != 1:
        raise InputError("Send exactly one of files, texts and embeddings, with at least one item.")
    if matrices:
        return from_several_embeddings(matrices)
    if texts:
        return from_texts(texts)
    ids = [file.filename or str(position) for position, file in enumerate(files)]
    return Items(ids=ids, contents=[file.content for file in files])


def count_characters(items: Items) -> int:
    """Count the characters of all texts among the items."""
    return sum(len(content.value) for content in items.contents or () if isinstance(content, Text))


def request_schema() -> dict[str, Any]:
    """Describe the body of /predict for OpenAPI. FastAPI cannot infer it, since the route reads the body itself."""
    as_json = Fields.model_json_schema()
    form = {
        name: {"type": "string", "description": "As in the JSON body, as JSON text."} for name in Fields.model_fields
    }
    for name in _MATRIX_FIELDS:
        form[name]["description"] = "As in the JSON body, as JSON text; or an .npy file, which is faster."
    lists = {
        "files": {"type": "array", "items": {"type": "string", "format": "binary"}},
        "texts": {"type": "array", "items": {"type": "string"}},
    }
    content = {"multipart/form-data": {"type": "object", "properties": form | lists}, "application/json": as_json}
    return {
        "requestBody": {"required": True, "content": {kind: {"schema": schema} for kind, schema in content.items()}}
    }
