"""The routes, gathered."""

from fastapi import FastAPI

from stockade.model.version import version
from stockade.server.api import (
    audit,
    credentials,
    errors,
    execution,
    files,
    images,
    policies,
    sandboxes,
    system,
    tokens,
    tunnels,
)
from stockade.server.platform import Platform


def make_app(platform: Platform) -> FastAPI:
    app = FastAPI(title="Stockade", version=version(), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.platform = platform
    errors.install(app)
    app.include_router(system.unversioned)
    for routes in (execution, sandboxes, files, audit, policies, credentials, images, tunnels, tokens, system):
        app.include_router(routes.router, prefix="/v1", responses={"default": {"model": errors.Failure}})
    return app
