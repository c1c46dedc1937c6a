"""The endpoints of each model API that a `model` rule lets pass. The policy matches them, and the proxy reads them."""

from enum import Enum, auto
from typing import NamedTuple

from stockade.model.bodies import Api


class Purpose(Enum):
    """What an endpoint does. Only the first three use tokens."""

    GENERATE = auto()
    SOCKET = auto()  # Each of its WebSocket's messages may generate.
    EMBED = auto()
    COUNT = auto()
    LIST = auto()


class Endpoint(NamedTuple):
    """One method and path, beneath the API's base path."""

    api: Api
    method: str
    path: str
    purpose: Purpose


CHAT_PATHS = ("/chat/completions", "/completions")
BASE_PATHS = {Api.ANTHROPIC: ("/v1",), Api.OPENAI: ("/v1",), Api.GEMINI: ("/v1beta", "/v1", "/v1alpha")}

ENDPOINTS = (
    Endpoint(Api.ANTHROPIC, "POST", "/messages", Purpose.GENERATE),
    Endpoint(Api.ANTHROPIC, "POST", "/messages/count_tokens", Purpose.COUNT),
    *(Endpoint(Api.OPENAI, "POST", path, Purpose.GENERATE) for path in CHAT_PATHS),
    Endpoint(Api.OPENAI, "POST", "/responses", Purpose.GENERATE),
    Endpoint(Api.OPENAI, "GET", "/responses", Purpose.SOCKET),
    Endpoint(Api.OPENAI, "POST", "/responses/compact", Purpose.GENERATE),
    Endpoint(Api.OPENAI, "POST", "/responses/input_tokens", Purpose.COUNT),
    Endpoint(Api.OPENAI, "POST", "/embeddings", Purpose.EMBED),
    Endpoint(Api.GEMINI, "POST", "/models/*:generateContent", Purpose.GENERATE),
    Endpoint(Api.GEMINI, "POST", "/models/*:streamGenerateContent", Purpose.GENERATE),
    Endpoint(Api.GEMINI, "POST", "/models/*:countTokens", Purpose.COUNT),
    Endpoint(Api.GEMINI, "POST", "/models/*:embedContent", Purpose.EMBED),
    Endpoint(Api.GEMINI, "POST", "/models/*:batchEmbedContents", Purpose.EMBED),
    *(Endpoint(api, "GET", path, Purpose.LIST) for api in Api for path in ("/models", "/models/*")),
)
