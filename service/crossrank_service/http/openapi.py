"""The scoring routes' part of the OpenAPI document, from the types that really decode them."""

from typing import Any

import msgspec

from ..features.counted import SHOWN
from ..serving.ranking import Ranking
from ..serving.servable import Servable
from .inference_protocol import InferRequest

_ERRORS = {
    "400": "The body is not JSON.",
    "401": "The API key is missing or wrong.",
    "404": "No such model or version.",
    "413": "Too many candidates or bytes, or too much to explain.",
    "422": "A wrong shape, type or name.",
    "429": "The queue is full.",
    "503": "No model is ready, or events cannot be stored.",
    "504": "The deadline passed before scoring.",
}


class Error(msgspec.Struct):
    detail: str


def add_scoring_routes(
    document: dict[str, Any], name: str, servable: Servable, with_feedback: bool
) -> dict[str, Any]:
    (request, ranking, infer, error), components = msgspec.json.schema_components(
        [servable.reader.types.request, Ranking, InferRequest, Error],
        ref_template="#/components/schemas/{name}",
    )
    document.setdefault("components", {}).setdefault("schemas", {}).update(components)

    def operation(summary: str, body: Any, example: Any, answer: Any) -> dict[str, Any]:
        def content(schema: Any, **more: Any) -> dict[str, Any]:
            return {"content": {"application/json": {"schema": schema, **more}}}

        failures = {
            status: {"description": why, **content(error)} for status, why in _ERRORS.items()
        }
        deadline = {
            "name": "X-Timeout-Ms",
            "in": "header",
            "schema": {"type": "number", "minimum": 0},
        }
        return {
            "post": {
                "summary": summary,
                "parameters": [deadline],
                "requestBody": {"required": True, **content(body, example=example)},
                "responses": {"200": {"description": summary, **content(answer)}, **failures},
            }
        }

    example = servable.version.manifest.example
    first = {
        key: value for key, value in example["candidates"][0].items() if key not in ("id", "bid")
    }
    tensors = [
        {"name": key, "shape": [1], "datatype": "BYTES", "data": [str(value)]}
        for key, value in (example["context"] | first).items()
        if not isinstance(value, list | None)
    ]
    document["paths"] = {
        "/rank": operation("Rank candidates, best first", request, example, ranking),
        **document["paths"],
        f"/v2/models/{name}/infer": operation(
            "Probabilities, in input order", infer, {"inputs": tensors}, {"type": "object"}
        ),
    }
    if with_feedback:
        # Its candidates and context are other types than a request's, of the same names.
        (event,), components = msgspec.json.schema_components(
            [servable.events.event], ref_template="#/components/schemas/Feedback{name}"
        )
        document["components"]["schemas"] |= {f"Feedback{k}": v for k, v in components.items()}
        body = {"anyOf": [event, {"type": "array", "items": event}]}
        shown = {"request_id": "example", "event": SHOWN, **example}
        route = operation("Store and count events", body, shown, {"type": "object"})
        route["post"] |= {"parameters": []}
        route["post"]["responses"]["415"] = {"description": "The content type is not JSON's."}
        document["paths"]["/feedback"] = route
    return document
