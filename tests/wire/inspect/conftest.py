import json

import pytest

from stockade.wire.events import Request
from stockade.wire.inspect.strict_json import Effort


@pytest.fixture(scope="session")
def post():
    """The arguments of a parser, for a body that is bytes or a value."""

    def make(body, path="/", query=None, method="POST", **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        named = {"content_type": "application/json"} | headers
        fields = [(name.replace("_", "-").encode(), value.encode()) for name, value in named.items()]
        return Request(method, None, path, query, fields, len(data)), data, Effort()

    return make
