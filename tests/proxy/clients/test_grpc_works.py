import textwrap
from pathlib import Path

import pytest

import lab
from lab import servers

pytestmark = pytest.mark.slow
HOST, PORT = "grpc.example.com", 50051
START = f"""
import grpc, json, os, queue
channel = grpc.secure_channel("{HOST}:{PORT}", grpc.ssl_channel_credentials())
options = dict(metadata=[("authorization", "Bearer " + os.environ["TOKEN"])], timeout=60)
def show(*values):
    print(json.dumps(values, default=bytes.decode))
"""


@pytest.fixture(scope="module")
def running_server(session_internet, libraries, tmp_path_factory):
    (log := tmp_path_factory.mktemp("grpc") / "log").touch()
    program = Path(__file__).with_name("mocks") / "grpc_server.py"
    argv = ["env", f"PYTHONPATH={libraries}", "/usr/bin/python3", program, f"{lab.SPARE_V4}:{PORT}"]
    with servers.running(session_internet.command([*argv, *session_internet.issue(HOST), log]), lab.SPARE_V4, PORT):
        yield servers.Server(log)


@pytest.fixture
def call(python_box, internet, running_server, real):
    """What `source` shows, once the server has seen just these methods, each with the real token."""
    internet.resolver.set(HOST, lab.SPARE_V4)
    running_server.forget()
    python_box.forget()

    def call(methods, source):
        shown = python_box.python(START + textwrap.dedent(source), timeout=120)
        assert running_server.seen() == [{"method": each, "authorization": f"Bearer {real}"} for each in methods]
        return shown

    return call


def test_unary(call):
    source = """
        upper = channel.unary_unary("/lab.Mock/Upper")
        show(upper(b"hello", **options), upper(b"a" * 3_000_000, **options) == b"A" * 3_000_000)
    """
    assert call(["Upper", "Upper"], source) == ["HELLO", True]


def test_server_streams(call):
    source = 'show(*channel.unary_stream("/lab.Mock/Count")(b"500", **options))'
    assert call(["Count"], source) == [str(number) for number in range(500)]


def test_client_streams(call):
    source = 'show(channel.stream_unary("/lab.Mock/Join")(iter([b"a", b"", b"c"]), **options))'
    assert call(["Join"], source) == ["a++c"]


def test_both_stream_in_turns(call):
    source = """
        outgoing = queue.Queue()
        answers = channel.stream_stream("/lab.Mock/Chat")(iter(outgoing.get, None), **options)
        heard = [outgoing.put(word) or next(answers) for word in (b"one", b"two", b"three")]
        outgoing.put(None)
        show(*heard, *answers, answers.code().name)
    """
    assert call(["Chat"], source) == ["ONE", "TWO", "THREE", "OK"]


@pytest.mark.parametrize("messages", [[], ["one", "two"]], ids=["at-once", "after-messages"])
def test_error_status_arrives_in_trailers(call, messages):
    source = f"""
        answers, heard = channel.unary_stream("/lab.Mock/Fail")(b"{" ".join(messages)}", **options), []
        try:
            heard.extend(answers)
        except grpc.RpcError as error:
            show(heard, error.code().name, error.details(), dict(error.trailing_metadata())["hint"])
    """
    assert call(["Fail"], source) == [messages, "NOT_FOUND", "no such thing: 100%", "look elsewhere"]


def test_http_rules_judge_each_method_on_one_channel(call, python_box):
    source = """
        names = ("Upper", "Forbidden", "Upper")
        show(*(channel.unary_unary(f"/lab.Mock/{name}").future(b"", **options).code().name for name in names))
    """
    assert call(["Upper", "Upper"], source) == ["OK", "PERMISSION_DENIED", "OK"]
    assert [each["path"] for each in python_box.records(reason="http-rule")] == ["/lab.Mock/Forbidden"]


@pytest.mark.parametrize(("message", "compression"), [("plain", "NoCompression"), ("gzip", "Gzip")])
def test_echoed_token_is_scrubbed_from_message_and_metadata(call, python_box, message, compression):
    source = f"""
        echo = channel.unary_unary("/lab.Mock/Echo")
        answer, call = echo.with_call(b"{message}", compression=grpc.Compression.{compression}, **options)
        metadata = dict(call.initial_metadata() + call.trailing_metadata())
        show(answer.strip(), metadata["first"], metadata["last"], metadata["last-bin"])
    """
    assert call(["Echo"], source) == [f"Bearer {python_box.placeholder}"] * 4


def test_echoed_token_is_scrubbed_from_an_error(call, python_box):
    source = 'show(channel.unary_unary("/lab.Mock/Echo").future(b"error", **options).details())'
    assert call(["Echo"], source) == [f"Bearer {python_box.placeholder}"]


def test_compressed_request_arrives(call):
    source = 'show(channel.unary_unary("/lab.Mock/Upper")(b"a" * 9000, compression=grpc.Compression.Gzip, **options))'
    assert call(["Upper"], source) == ["A" * 9000]
