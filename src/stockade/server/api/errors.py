"""Turns every exception in a route into the API's error response: `{"code": ..., "message": ...}`."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from stockade.model.errors import InvalidInput, NotFound, StockadeError, Unavailable
from stockade.model.text import printable
from stockade.server.api.context import CALLER
from stockade.server.callers import BeyondRole


class Failure(BaseModel):
    """The body of an error response."""

    code: str
    message: str


class BodyRefused(HTTPException):
    """Raised while a body is read. FastAPI would put its own words in place of any other kind of error."""


def reply(error: StockadeError) -> JSONResponse:
    return JSONResponse(as_json(error), error.status)


def as_json(error: StockadeError) -> dict[str, str]:
    return {"code": error.code, "message": str(error).encode(errors="backslashreplace").decode()}


def invalid(faults: Sequence[Any]) -> InvalidInput:
    """From pydantic's findings, without the input that they quote: it may be a secret."""
    first = faults[0]
    place = printable(".".join(str(each) for each in first["loc"] if each not in ("body", "query")))[:200]
    message = first["msg"].removeprefix("Value error, ")
    return InvalidInput(f"{place}: {message}" if place else message)


def install(app: FastAPI) -> None:
    @app.exception_handler(StockadeError)
    async def expected(request: Request, error: StockadeError) -> JSONResponse:
        if isinstance(error, BeyondRole):
            await app.state.platform.trail.refusal(
                request.scope[CALLER].user, f"{request.method} {request.url.path}: {error}"
            )
        return reply(error)

    @app.exception_handler(OSError)
    async def machine(_: Request, error: OSError) -> JSONResponse:
        return reply(Unavailable(f"the server's machine refused: {error}"))

    @app.exception_handler(RequestValidationError)
    async def misshapen(_: Request, error: RequestValidationError) -> JSONResponse:
        return reply(invalid(error.errors()))

    @app.exception_handler(BodyRefused)
    async def refused(_: Request, error: BodyRefused) -> JSONResponse:
        return reply(InvalidInput(error.detail))

    @app.exception_handler(HTTPException)
    async def unrouted(_: Request, error: HTTPException) -> JSONResponse:
        kind = NotFound if error.status_code == 404 else InvalidInput
        return JSONResponse(as_json(kind(f"{error.detail}; see /openapi.json")), error.status_code)
