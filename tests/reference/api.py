"""The routes, from the OpenAPI document."""

import functools

from reference.markdown import code, table
from stockade.model import errors
from stockade.server.api import execution
from stockade.server.app import make_app
from stockade.server.requests import AttachRequest, ExecControl, ExecRequest

_WEBSOCKETS = {
    "exec_command": (ExecRequest, "Run a command"),
    "attach_terminal": (AttachRequest, "Return to a lasting command"),
}


def page():
    routes = [(code([name]), code(query), code(body), said) for name, query, body, said in _routes()]
    failures = [(code([name]), str(status)) for name, status in _failures().items()]
    return "\n\n".join(
        [
            "# Routes",
            "[The API](../guides/api.md) explains tokens, roles and the WebSocket, and `/openapi.json` gives "
            "each field's type. A `!` marks what is required.",
            table(("Route", "Query", "JSON body", "Purpose"), routes),
            "## Failures",
            table(("Code", "Status"), failures),
        ]
    )


def surface():
    return {
        **{f"route {name}": [*(f"?{each}" for each in query), *body] for name, query, body, _ in _routes()},
        "exec message": _fields(ExecControl.model_json_schema()),
        "failure codes": [f"{name}:{status}" for name, status in _failures().items()],
    }


@functools.cache
def _routes():
    document, found = make_app(None).openapi(), []
    for route in execution.router.routes:  # OpenAPI has no words for a WebSocket.
        first, said = _WEBSOCKETS[route.name]
        found.append((f"WebSocket /v1{route.path}", [], _fields(first.model_json_schema()), said))
    for path, methods in document["paths"].items():
        if path.startswith("/v1/console/"):  # They change with its pages.
            continue
        for method, route in methods.items():
            query = [
                each["name"] + "!" * each["required"] for each in route.get("parameters", ()) if each["in"] == "query"
            ]
            body = route.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            for each in body.get("anyOf", [body]):
                body = document["components"]["schemas"].get(each.get("$ref", "").rpartition("/")[2], body)
            said = route["summary"].capitalize() + (f". {route['description']}" if "description" in route else "")
            found.append((f"{method.upper()} {path}", query, _fields(body), said))
    return sorted(found, key=lambda each: each[0].split()[::-1])


def _fields(schema):
    return [name + "!" * (name in schema.get("required", ())) for name in schema.get("properties", ())]


def _failures():
    kinds = [each for each in vars(errors).values() if isinstance(each, type) and issubclass(each, Exception)]
    return dict(sorted(((each.code, each.status) for each in kinds), key=lambda pair: pair[::-1]))
