"""OTLP's messages for logs, as Protocol Buffers. The numbers are those of the fields in opentelemetry-proto."""

import functools
import struct
from collections.abc import Iterator

from stockade.model import clock
from stockade.model.text import printable
from stockade.policy.hosts import join_port
from stockade.server.store.records import Record, public

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_INFO, _WARN = (9, b"INFO"), (13, b"WARN")

# Where OpenTelemetry has a name for a field. Every other is `stockade.` and its own.
_CONVENTIONS = {
    "host": "server.address",
    "port": "server.port",
    "method": "http.request.method",
    "path": "url.path",
    "status": "http.response.status_code",
}


def request(records: list[Record], version: str) -> bytes:
    """An ExportLogsServiceRequest."""
    now = clock.now()
    logs = b"".join(_sized(2, _log_record(each, now)) for each in records)
    resource = _attribute(1, "service.name", "stockade") + _attribute(1, "service.version", version)
    scope = _sized(1, b"stockade.audit")
    return _sized(1, _sized(1, resource) + _sized(2, _sized(1, scope) + logs))


def rejected(response: bytes) -> int:
    """What an ExportLogsServiceResponse counts as rejected. Raises ValueError if it is no such message."""
    partial_success = dict(_fields(response)).get(1, b"")
    count = dict(_fields(partial_success)).get(1, 0) if isinstance(partial_success, bytes) else None
    if not isinstance(count, int):
        raise ValueError
    return count


def _log_record(record: Record, now: int) -> bytes:
    shown = public(record)
    severity, severity_text = _WARN if record["verdict"] == "deny" else _INFO
    attributes = (
        _attribute(6, _CONVENTIONS.get(name) or f"stockade.{name}", tuple(value) if isinstance(value, list) else value)
        for name, value in shown.items()
        if value is not None and name != "time"
    )
    return b"".join(
        (
            _moment(1, record["time"] if shown["time"] != record["time"] else 0),  # Else it was edited.
            _number(2, severity),
            _sized(3, severity_text),
            _sized(5, _any_value(_summary(record))),
            *attributes,
            _moment(11, now),
            _sized(12, _text(f"stockade.{record['kind']}")),
        )
    )


def _summary(record: Record) -> str:
    host, port = record["host"], record["port"]
    place = join_port(str(host), port) if host and port else host
    words = record["verdict"], record["action"] or record["method"] or record["kind"], place, record["path"]
    return printable(" ".join(str(each) for each in words if each))


@functools.lru_cache(maxsize=1024)  # Most values repeat from one record to the next.
def _attribute(field: int, key: str, value: object) -> bytes:
    return _sized(field, _sized(1, key.encode()) + _sized(2, _any_value(value)))


def _any_value(value: object) -> bytes:
    if isinstance(value, int):
        return _number(3, value)
    if isinstance(value, tuple):
        return _sized(5, b"".join(_sized(1, _any_value(each)) for each in value))
    return _sized(1, _text(str(value)))


def _text(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # One invalid string would have the whole batch refused.


def _moment(field: int, microseconds: int) -> bytes:
    return struct.pack("<BQ", field << 3 | _FIXED64, 1000 * microseconds % 2**64)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3 | _VARINT) + _varint(value % 2**64)


def _sized(field: int, data: bytes) -> bytes:
    return _varint(field << 3 | _SIZED) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes((value,)) if value < 0x80 else bytes((value & 0x7F | 0x80,)) + _varint(value >> 7)


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    while data:
        key, data = _take_varint(data)
        if key & 7 in (_VARINT, _SIZED):
            number, data = _take_varint(data)
        elif key & 7 in (_FIXED64, _FIXED32):
            number = 8 if key & 7 == _FIXED64 else 4
        else:
            raise ValueError
        if key & 7 == _VARINT:
            yield key >> 3, number
        elif number <= len(data):
            yield key >> 3, data[:number]
            data = data[number:]
        else:
            raise ValueError


def _take_varint(data: bytes) -> tuple[int, bytes]:
    value = 0
    for at, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * at
        if byte < 0x80:
            return value, data[at + 1 :]
    raise ValueError
