"""Builds the FastAPI application from all routes, for the local server and a cluster's alike."""

from typing import Any

from fastapi import FastAPI

from stockade.model.version import version
from stockade.server.api import (
    approvals,
    audit,
    client_workspaces,
    credentials,
    errors,
    exceptions,
    execution,
    files,
    images,
    login,
    policies,
    sandboxes,
    snapshots,
    system,
    terminals,
    tokens,
    tunnels,
    verification,
    workspaces,
)
from stockade.server.console import routes as console
from stockade.server.platform import Platform


def make_app(platform: Platform) -> FastAPI:
    app = FastAPI(title="Stockade", version=version(), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.platform = platform
    errors.install(app)
    app.include_router(system.unversioned)
    for routes in (
        execution,
        sandboxes,
        snapshots,
        terminals,
        files,
        audit,
        policies,
        approvals,
        exceptions,
        credentials,
        images,
        tunnels,
        tokens,
        login,
        workspaces,
        client_workspaces,
        verification,
        system,
        console,
    ):
        app.include_router(routes.router, prefix="/v1", responses={"default": {"model": errors.Failure}})
    _declare_token(app)
    return app


def _declare_token(app: FastAPI) -> None:
    """The listeners' middleware checks it before any route runs, so FastAPI does not know of it."""
    describe = app.openapi

    def with_token() -> dict[str, Any]:
        document = describe()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"], document["paths"]["/health"]["get"]["security"] = [{"token": []}], []
        for path in login.ANONYMOUS:
            document["paths"][path]["post"]["security"] = []
        return document

    app.openapi = with_token  # type: ignore[method-assign]
