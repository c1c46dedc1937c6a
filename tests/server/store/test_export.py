"""The exporter on a real store, one step at a time."""

import json
import socket
import subprocess
import sys
import threading

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, SEVERITY_NUMBER_WARN

import lab
from lab.collector import PROTOBUF, TAKEN, Collector, attributes, logs_of
from proxy.protocols.test_corporate_proxy import proxy  # noqa: F401
from stockade.model import clock, limits
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.server.audit.export import collector as sending
from stockade.server.audit.export.destination import NotDelivered
from stockade.server.audit.export.following import Export
from stockade.server.audit.export.lines import Lines
from stockade.server.store.replicas import Replica

SECRET = "collectors-secret"
FACTS = {"push": {"updated": ["refs/heads/a"], "deleted": []}, "truncated": True}


@pytest.fixture
def collector(internet):
    return Collector(internet)


@pytest.fixture
def export(file_trail, internet):
    def make(url=Collector.URL, through=None):
        destination = sending.Collector(url, f"Authorization=Bearer%20{SECRET}", internet.ca_file.read_text(), through)
        return Export(file_trail.store, destination)

    return make


def store(trail, count=1, **fields):
    for _ in range(count):
        trail.request(0, **{"status": 200, **fields})
    trail.records()


def test_usage_arrives_as_tokens_and_not_as_a_second_request(file_trail, export, collector):
    facts = {"model": {"api": "openai", "models": ["small"]}, "usage": {"input": 9, "output": 3, "calls": 1}}
    store(file_trail, kind="usage", status=None, credentials=["key"], detail="12 tokens", facts=facts)

    export().step()

    (log,) = collector.logs()
    found = attributes(log)
    assert (log.event_name, found["stockade.facts"]) == ("stockade.usage", facts)
    assert {name: each for name, each in found.items() if name.startswith("gen_ai.")} == {
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.output_tokens": 3,
        "gen_ai.usage.cache_read.input_tokens": 0,
        "gen_ai.request.model": "small",
    }
    assert not found.keys() & {"http.request.method", "url.path", "stockade.credentials"}


def test_records_arrive_as_opentelemetry_reads_them(file_trail, export, collector, internet):
    path = "/ü\x1b[2J" + "x" * 900
    store(file_trail, time=1_700_000_000_000_001, credentials=["one", "two"], path=path, facts=FACTS)
    store(file_trail, kind="dns", verdict="deny", reason="no-rule", port=None, method=None, path=None, status=None)

    export().step()

    [message], (allowed, denied) = collector.messages, collector.logs()
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size
    assert attributes(message.resource_logs[0].resource)["service.name"] == "stockade"
    assert attributes(allowed) == {
        "stockade.seq": 1,
        "stockade.count": 1,
        "stockade.sandbox": "box",
        "stockade.sandbox_id": "id",
        "stockade.owner": "owner",
        "stockade.policy": "digest",
        "stockade.credentials": ["one", "two"],
        "stockade.facts": FACTS,
        "stockade.kind": "http",
        "stockade.verdict": "allow",
        "stockade.reason": "rule",
        "server.address": "api.example.com",
        "server.port": 443,
        "url.path": path,
        "http.request.method": "GET",
        "http.response.status_code": 200,
    }
    assert (allowed.time_unix_nano, allowed.event_name) == (1_700_000_000_000_001_000, "stockade.http")
    assert (allowed.severity_number, denied.severity_number) == (SEVERITY_NUMBER_INFO, SEVERITY_NUMBER_WARN)
    assert (allowed.body.string_value.isprintable(), denied.body.string_value) == (True, "deny dns api.example.com")
    assert internet.requests[0].header("Authorization") == f"Bearer {SECRET}"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lab.response(SECRET.encode(), 401), "401; check STOCKADE_EXPORT_OTLP_HEADERS"),
        (lab.response(status=400), "400"),
        (lab.response(status=503), "503"),
        (lab.response(status=413), "413"),
        (lab.response(status=307, headers=[("Location", "https://other.example.net/")]), "307"),
        (lab.response(b"<p>Log in", headers=[("Content-Type", "text/html")]), "does not speak OTLP"),
        (lab.response(b"\x0a\x7f", headers=PROTOBUF), "does not speak OTLP"),
        (SECRET.encode() + b"\r\n", "does not speak HTTP"),
        (b"", "cannot reach"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_batch_that_was_not_taken_is_sent_again(file_trail, export, collector, answer, cause):
    store(file_trail)
    exporting, collector.answer = export(), lambda _: answer

    with pytest.raises(NotDelivered, match=cause) as failure:
        exporting.step()
    assert (SECRET in str(failure.value), exporting.progress().waiting) == (False, 1)

    collector.answer = lambda _: TAKEN
    exporting.step()
    exporting.step()
    assert (collector.values("stockade.seq"), exporting.progress().waiting) == ([1], 0)


def test_headers_never_reach_a_collector_whose_certificate_is_wrong(file_trail, export, collector, internet):
    store(file_trail)
    with pytest.raises(NotDelivered, match="certificate is not trusted"):
        export("https://misnamed.example.com").step()
    assert list(internet.requests) == []


def test_corporate_proxy_carries_the_export(file_trail, export, collector, proxy):  # noqa: F811
    for bypass in ("", ".example.com"):
        store(file_trail)
        export(through=CorporateProxy.parse(proxy.url, bypass, False)).step()
    assert (proxy.asked, collector.values("stockade.seq")) == (["collector.example.com:443"], [1, 2])


def test_silent_collector_is_given_up_on(file_trail, export, monkeypatch):
    monkeypatch.setattr(limits, "EXPORT_SECONDS", 0.05)
    store(file_trail)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(NotDelivered, match="timed out"):
        export(f"http://127.0.0.1:{silent.getsockname()[1]}").step()


def test_pauses_grow_to_a_bound_and_follow_retry_after(file_trail, export, collector):
    answers = [lab.response(status=503)] * 9 + [lab.response(status=429, headers=[("Retry-After", "120")]), TAKEN]
    pauses, collector.answer = [], lambda _: answers.pop(0)

    class Stopping(threading.Event):
        def wait(self, seconds):
            pauses.append(seconds)
            return not answers

    store(file_trail)
    export().run(Stopping())

    assert pauses[1] < 1 < pauses[4] < pauses[9] <= limits.EXPORT_PAUSE_SECONDS
    assert (pauses[10:], collector.values("stockade.seq")) == ([120, limits.DRAIN_SECONDS], [1])


def test_batches_shrink_until_the_collector_takes_them(file_trail, export, collector):
    collector.answer = lambda message: TAKEN if len(logs_of(message)) <= 3 else lab.response(status=413)
    store(file_trail, 20)
    exporting = export()
    while exporting.step():
        pass
    assert collector.values("stockade.seq") == list(range(1, 21))


def test_partial_success_is_counted_and_not_sent_again(file_trail, export, collector, internet):
    answer = ExportLogsServiceResponse(partial_success={"rejected_log_records": 2, "error_message": "too old"})
    collector.answer = lambda _: lab.response(answer.SerializeToString(), headers=PROTOBUF)
    store(file_trail, 3)
    exporting = export()
    exporting.step()
    exporting.step()
    assert (exporting.progress().rejected, len(internet.requests)) == (2, 1)


def test_new_request_waits_for_its_status_and_an_old_one_does_not(file_trail, export, collector):
    file_trail.request(1, time=0)
    file_trail.request(2, time=clock.now())
    file_trail.records()
    export().step()
    file_trail.write([2, 201])
    file_trail.records()
    export().step()
    assert collector.values("http.response.status_code") == [None, 201]


def test_file_may_be_torn_rotated_or_missing_and_is_never_a_link(file_trail, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    file = folder / "audit.jsonl"
    exporting = Export(file_trail.store, Lines(str(file), "FILE"))
    assert file.stat().st_mode & 0o777 == 0o600
    file.write_text('{"seq": 1, "ti')
    store(file_trail, path="/a\nb")
    exporting.step()
    rotated = file.rename(tmp_path / "rotated")
    assert json.loads(rotated.read_text().splitlines()[1])["path"] == "/a\nb"

    store(file_trail)
    for obstruct, clear in ((lambda: file.symlink_to(rotated), file.unlink), (folder.rmdir, folder.mkdir)):
        obstruct()
        with pytest.raises(NotDelivered, match="cannot append"):
            exporting.step()
        clear()
    exporting.step()
    assert json.loads(file.read_text())["seq"] == 2


def test_lines_can_go_to_standard_output(file_trail, capfd):
    store(file_trail)
    Export(file_trail.store, Lines("/dev/stdout", "FILE")).step()
    assert json.loads(capfd.readouterr().out)["host"] == "api.example.com"


def test_one_replica_exports_and_another_goes_on_where_it_ended(pair, tmp_path):
    files = [tmp_path / f"{name}.jsonl" for name in "ab"]
    exports = [Export(each.store, Lines(str(file), "FILE")) for each, file in zip(pair, files, strict=True)]
    for each in pair:
        each.store.replicas.join(Replica(each.store.replica, "address", 0))

    for order in (exports, exports[::-1]):
        store(pair[1])
        for each in order:
            each.step()
    pair[0].store.replicas.leave("a")
    store(pair[1])
    exports[1].step()
    pair[0].store.cursors.advance("file", 2)  # For a batch that was still on its way.

    assert [[json.loads(line)["seq"] for line in file.read_text().splitlines()] for file in files] == [[1, 2], [3]]
    assert pair[1].store.cursors.position("file") == 3


@pytest.mark.parametrize("variables", [{}, {"STOCKADE_EXPORT_OTLP": Collector.URL}], ids=["unset", "set"])
def test_protocol_buffers_are_imported_only_for_the_export(variables, tmp_path):
    source = (
        "import sys, stockade.server.__main__, stockade.server.settings as settings;"
        "settings.Settings.from_environment(); print('google.protobuf' in sys.modules)"
    )

    said = subprocess.check_output([sys.executable, "-c", source], env={"STOCKADE_HOME": tmp_path, **variables})

    assert said.decode().strip() == str(bool(variables))
