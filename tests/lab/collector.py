"""An OTLP collector on the lab's internet. It reads what it gets with OpenTelemetry's own message classes."""

import gzip

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from lab.routes import response

PROTOBUF = [("Content-Type", "application/x-protobuf")]
TAKEN = response(b"", 200, PROTOBUF)


class Collector:
    URL = "https://collector.example.com"

    def __init__(self, internet):
        self.messages = []  # Those that it took.
        self.answer = lambda message: TAKEN
        internet.route("/v1/logs", self._serve)

    def logs(self):
        return [log for message in list(self.messages) for log in logs_of(message)]

    def values(self, key):
        return [attributes(each).get(key) for each in self.logs()]

    def _serve(self, request, sock):
        assert request.header("Content-Type") == "application/x-protobuf"
        message = ExportLogsServiceRequest.FromString(gzip.decompress(request.body))
        if (answer := self.answer(message)) == TAKEN:
            self.messages.append(message)
        sock.sendall(answer)
        return bool(answer)


def logs_of(message):
    return [log for resource in message.resource_logs for scope in resource.scope_logs for log in scope.log_records]


def attributes(holder):
    return {each.key: _value(each.value) for each in holder.attributes}


def _value(any_value):
    kind = any_value.WhichOneof("value")
    if kind == "kvlist_value":
        return {each.key: _value(each.value) for each in any_value.kvlist_value.values}
    return list(map(_value, any_value.array_value.values)) if kind == "array_value" else getattr(any_value, kind)
