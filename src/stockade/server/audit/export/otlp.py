"""Records as OTLP's messages for logs. Only a server that exports to a collector imports this, and protobuf with it."""

import functools

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, SEVERITY_NUMBER_WARN, LogRecord

from stockade.model import clock
from stockade.model.facts import facts_of
from stockade.model.record import Kind
from stockade.model.text import printable
from stockade.model.usage import NO_USAGE
from stockade.policy.hosts import join_port
from stockade.server.store.records import Record, public

_INFO, _WARN = (SEVERITY_NUMBER_INFO, "INFO"), (SEVERITY_NUMBER_WARN, "WARN")

# Where OpenTelemetry has a name for a field. Every other is `stockade.` and its own.
_CONVENTIONS = {
    "host": "server.address",
    "port": "server.port",
    "method": "http.request.method",
    "path": "url.path",
    "status": "http.response.status_code",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "model": "gen_ai.request.model",
}
_OF_THE_REQUEST = ("method", "path", "credentials")  # Whoever counts by these must not count a model call twice.


def request(records: list[Record], version: str) -> bytes:
    message, now = ExportLogsServiceRequest(), clock.now()
    logs = message.resource_logs.add()
    for key, value in (("service.name", "stockade"), ("service.version", version)):
        _set(logs.resource.attributes.add(key=key).value, value)
    scoped = logs.scope_logs.add()
    scoped.scope.name = "stockade.audit"
    for record in records:
        _fill(scoped.log_records.add(observed_time_unix_nano=1000 * now), record)
    return bytes(message.SerializeToString())


def rejected(response: bytes) -> int:
    """How many records a collector's answer counts as rejected. Raises ValueError if it is no such answer."""
    try:
        return max(0, int(ExportLogsServiceResponse.FromString(response).partial_success.rejected_log_records))
    except DecodeError:
        raise ValueError("not an ExportLogsServiceResponse") from None


def _fill(log: LogRecord, record: Record) -> None:
    shown = public(record)
    if shown.pop("time") != record["time"]:  # Else it was edited into something that is no time.
        log.time_unix_nano = 1000 * record["time"] % 2**64
    if record["kind"] == Kind.USAGE:
        shown = {name: value for name, value in shown.items() if name not in _OF_THE_REQUEST} | _usage(record)
    log.severity_number, log.severity_text = _WARN if record["verdict"] == "deny" else _INFO
    log.event_name = _text(f"stockade.{record['kind']}")
    _set(log.body, _summary(record))
    # Messages that are put end to end merge, so an attribute is encoded once for all the records that have it.
    attributes = (
        (_attribute if isinstance(value, list | dict) else _repeated_attribute)(name, value)
        for name, value in shown.items()
        if value is not None
    )
    log.MergeFromString(b"".join(attributes))


def _usage(record: Record) -> dict[str, object]:
    facts = facts_of(record)
    used, models = facts.usage or NO_USAGE, facts.model.models if facts.model else ()
    tokens = {"input_tokens": used.input, "output_tokens": used.output, "cached_tokens": used.cached}
    return {**tokens, "model": next(iter(models), None)}


def _attribute(name: str, value: object) -> bytes:
    """A log record with this attribute alone."""
    log = LogRecord()
    _set(log.attributes.add(key=_CONVENTIONS.get(name) or f"stockade.{name}").value, value)
    return bytes(log.SerializeToString())


_repeated_attribute = functools.lru_cache(maxsize=1024)(_attribute)


def _summary(record: Record) -> str:
    host, port = record["host"], record["port"]
    place = join_port(str(host), port) if host and port else host
    if record["kind"] == Kind.USAGE:
        return printable(f"usage {place} {record['detail']}")
    words = record["verdict"], record["action"] or record["method"] or record["kind"], place, record["path"]
    return printable(" ".join(str(each) for each in words if each))


def _set(target: AnyValue, value: object) -> None:
    if isinstance(value, str):
        target.string_value = value if value.isascii() else _text(value)
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int) and -(2**63) <= value < 2**63:
        target.int_value = value
    elif isinstance(value, list):
        target.array_value.SetInParent()
        for each in value:
            _set(target.array_value.values.add(), each)
    elif isinstance(value, dict):
        target.kvlist_value.SetInParent()
        for name, each in value.items():
            _set(target.kvlist_value.values.add(key=name).value, each)
    elif value is not None:
        _set(target, str(value))


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # Protocol Buffers take only valid Unicode.
