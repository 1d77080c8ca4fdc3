"""Build the OpenAPI document."""

import json
from typing import Any

from fastapi import FastAPI
from fastapi.encoders import jsonable_encoder

from countwise_analyses.registry import load_job_kinds
from countwise_service.problems import PROBLEM_MEDIA_TYPE, Problem
from countwise_service.submission import get_spec_adapter


def build_openapi_document(app: FastAPI) -> dict[str, Any]:
    """Return FastAPI's document for `app`, with what it can't infer: errors, authentication and job kind metadata."""
    if app.openapi_schema is not None:
        return app.openapi_schema
    document = FastAPI.openapi(app)  # cached as `app.openapi_schema`, and modified in place below
    _add_job_request_body(document)
    _add_problem_responses(document)
    _add_security_requirements(document)
    _move_object_defaults_to_descriptions(document)
    _add_job_kind_metadata(document)
    return document


def _add_job_request_body(document: dict[str, Any]) -> None:
    """Describe the job specs, which a runner validates instead of FastAPI."""
    schema = get_spec_adapter().json_schema(ref_template="#/components/schemas/{model}")
    schema = jsonable_encoder(schema, exclude_none=True)
    schemas = document["components"]["schemas"]
    schemas |= schema.pop("$defs")
    examples = {name: {"value": schemas[kind.spec.__name__]["examples"][0]} for name, kind in load_job_kinds().items()}
    content = {"application/json": {"schema": schema | {"title": "Spec"}, "examples": examples}}
    document["paths"]["/v1/jobs"]["post"]["requestBody"] = {"required": True, "content": content}


def _add_problem_responses(document: dict[str, Any]) -> None:
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas["Problem"] = Problem.model_json_schema()
    content = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for operations in document["paths"].values():
        for operation in operations.values():
            responses = operation["responses"]
            responses.pop("422", None)
            responses["4XX"] = {"description": "The request was rejected; `detail` says why", "content": content}
            responses["5XX"] = {"description": "A server error", "content": content}


def _add_security_requirements(document: dict[str, Any]) -> None:
    """Declare the API key, which middleware checks before routing. It is optional until the first key is created."""
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        if path.startswith("/v1/"):
            for operation in operations.values():
                operation["security"] = [{"key": []}, {}]


def _move_object_defaults_to_descriptions(document: dict[str, Any]) -> None:
    """Client generators can't construct a default that is a non-empty object."""
    for schema in document["components"]["schemas"].values():
        for field in schema.get("properties", {}).values():
            if isinstance(field.get("default"), dict) and field["default"]:
                field["description"] = f"{field.get('description', '')} Default: `{json.dumps(field.pop('default'))}`."


def _add_job_kind_metadata(document: dict[str, Any]) -> None:
    """Add each kind's exports and report options, which the command line turns into flags."""
    for kind in load_job_kinds().values():
        schema = document["components"]["schemas"][kind.spec.__name__]
        schema["x-exports"] = {
            name: {"flag": export.flag, "filename": export.filename, "description": export.description}
            for name, export in kind.exports.items()
        }
        schema["x-report-options"] = list(kind.report.options.model_fields) if kind.report else []
