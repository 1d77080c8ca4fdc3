"""Convert exceptions to RFC 9457 problem responses."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from countwise_engine.errors import ConflictError, CountwiseError, InvalidInputError, TooLargeError
from countwise_service.transfer.request_body import BodyTimeoutError
from countwise_service.validation import make_validation_error
from countwise_store.errors import (
    ConfigurationError,
    NotFoundError,
    QueueFullError,
    StorageFullError,
    UnavailableError,
    classify_error,
)
from countwise_workers.processes.runner import ResourceLimitError

PROBLEM_MEDIA_TYPE = "application/problem+json"

log = structlog.get_logger()


class UnauthorizedError(CountwiseError):
    """The request has no valid API key."""


class ForbiddenError(CountwiseError):
    """The service has no API keys, and the request is not from the user who runs it."""


class Problem(BaseModel):
    """An error response, as defined by RFC 9457."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    type: str
    title: str
    status: int
    code: str
    detail: str
    fields: list[str] = []
    """The spec fields or query parameters that `detail` refers to. Nested fields are dotted."""


_STATUS_BY_ERROR_CLASS: dict[type, int] = {
    UnauthorizedError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    BodyTimeoutError: 408,
    ConflictError: 409,
    TooLargeError: 413,
    ResourceLimitError: 413,
    InvalidInputError: 422,
    QueueFullError: 429,
    ConfigurationError: 500,
    UnavailableError: 503,
    StorageFullError: 507,
}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "5"},
}


def make_problem_response(error: Exception, status: int | None = None) -> Response:
    """Return the response for `error`. `status` overrides the status of a CountwiseError.

    An unexpected exception is logged, and becomes a 500 without its message, which may contain the server's paths.
    """
    match error:
        case CountwiseError():
            statuses = (_STATUS_BY_ERROR_CLASS[base] for base in type(error).__mro__ if base in _STATUS_BY_ERROR_CLASS)
            if known_status := status or next(statuses, None):
                headers = _HEADERS_BY_STATUS.get(known_status)
                return _make_response(known_status, error.code, error.detail, error.fields, headers)
        case RequestValidationError():
            return make_problem_response(make_validation_error(error.errors()))
        case HTTPException():
            code = "too_large" if error.status_code == 413 else HTTPStatus(error.status_code).name.lower()
            return _make_response(error.status_code, code, error.detail, headers=error.headers)
        case ClientDisconnect():
            return _make_response(400, "upload_cut_off", "The connection closed before the whole body was received.")
    if classified_error := classify_error(error):
        return make_problem_response(classified_error)
    log.error("request_raised", exc_info=error)
    return _make_response(500, "internal_error", "An internal error occurred. Please report it with the X-Request-ID.")


def add_problem_handlers(app: FastAPI) -> None:
    """Replace FastAPI's default error handlers in `app`. `RequestLoggingMiddleware` handles all other exceptions."""

    async def handle_error(_request: Request, error: Exception) -> Response:
        return make_problem_response(error)

    for error_class in (HTTPException, RequestValidationError):
        app.add_exception_handler(error_class, handle_error)


def _make_response(
    status: int, code: str, detail: str, fields: Iterable[str] = (), headers: Mapping[str, str] | None = None
) -> Response:
    problem = Problem(
        type="about:blank",
        title=HTTPStatus(status).phrase,
        status=status,
        code=code,
        detail=_replace_lone_surrogates(detail),
        fields=list(map(_replace_lone_surrogates, fields)),
    )
    return Response(problem.model_dump_json(), status, headers, PROBLEM_MEDIA_TYPE)


def _replace_lone_surrogates(text: str) -> str:
    """Text that is quoted from a JSON request may contain lone surrogates, which UTF-8 can't encode."""
    return text.encode(errors="replace").decode()
