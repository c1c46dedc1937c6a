"""An `ask` rule holds a call until a person answers, and nothing of it leaves before."""

import contextlib
import os
import signal
import subprocess

import pytest

from lab import sdk
from lab.box import Box
from lab.waiting import eventually
from stockade import Approval, NotFound
from stockade.model import limits

pytestmark = pytest.mark.slow

POLICY = """\
rules:
  - ask: hasty.example.com
    timeout: 1s
  - ask: direct.example.com
    transport: direct
  - ask: db.example.com:5432
    protocol: tcp
  - allow: api.example.com
    http:
      - ask: POST /orders/*
      - allow: GET /**
  - ask: "*.example.com"
"""


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    (file := tmp_path_factory.mktemp("ask") / "policy.yaml").write_text(POLICY)
    return file


@pytest.fixture(scope="module")
def asking_box(stockade, policy):
    with Box(stockade, "--policy", policy) as box:
        yield box


@pytest.fixture
def box(asking_box, internet):
    asking_box.forget()
    return asking_box


def waiting(box):
    with sdk.pointed_at(box.stockade):
        return Approval.list(box.name)


def question(box, count=1):
    [found] = eventually(lambda: [each for each in waiting(box) if each.count == count])
    return found


def curl(box, arguments):
    return box.popen("sh", "-c", f"curl -sS --max-time 60 {arguments}")


def assert_nothing_left(internet):
    assert (internet.resolver.names, internet.connections) == (set(), [])


@pytest.mark.parametrize("host", ["once.example.com", "direct.example.com"])
def test_once_lets_the_waiting_call_pass_and_the_next_is_asked_about(stockade, box, internet, host):
    with curl(box, f"https://{host}/") as call:
        question(box)
        [listed] = stockade.json("approval", "list", "--sandbox", box.name)
        assert [listed[name] for name in ("host", "port", "method", "path", "layer")] == [
            host,
            443,
            None,
            None,
            "policy",
        ]
        assert_nothing_left(internet)
        stockade.ok("approval", "allow", listed["id"])
        assert call.stdout.read() == "ok\n"

    with curl(box, f"-f https://{host}/") as call:
        stockade.ok("approval", "deny", question(box).id)
        assert call.wait() != 0

    assert len(internet.requests) == 1
    records = box.records()
    answers = [(each["action"], each["actor"]) for each in records if each.get("action", "").startswith("approval.")]
    actor = answers[0][1]
    assert answers == [("approval.allow", actor), ("approval.deny", actor)]
    calls = [(each["verdict"], each["reason"], each["actor"]) for each in records if "host" in each and "actor" in each]
    assert calls == [("allow", "approval", actor), ("deny", "approval", actor)]


def test_identical_calls_make_one_question_and_an_answer_can_last(stockade, box, internet):
    urls = "'https://lasting.example.com/[1-5]'"
    with curl(box, f"--parallel --parallel-immediate {urls}") as calls:
        asked = question(box, count=5)
        assert len(waiting(box)) == 1
        stockade.ok("approval", "allow", "--sandbox", asked.id)
        assert calls.stdout.read() == "ok\n" * 5

    assert box.curl("https://lasting.example.com/").stdout == "ok\n"
    assert stockade.json("sandbox", "get", box.name)["policy"]["exceptions"] == ["lasting.example.com:443 (approved)"]
    with pytest.raises(NotFound):
        asked.deny()


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_request_waits_with_its_body(box, internet, version):
    with curl(box, f"{version} -d item=1 https://api.example.com/orders/7") as call:
        asked = question(box)
        assert (asked.method, asked.path, asked.rule.endswith(":10 ask POST /orders/*")) == ("POST", "/orders/7", True)
        assert_nothing_left(internet)
        assert box.curl("https://api.example.com/orders/7").stdout == "ok\n"
        asked.allow()
        assert call.stdout.read() == "ok\n"

    overridden = box.curl("-H 'X-HTTP-Method-Override: POST' https://api.example.com/orders/7")
    assert "denied (approval)" in overridden.stdout
    assert [(each.method, each.body) for each in internet.requests] == [("GET", b""), ("POST", b"item=1")]


def test_no_answer_in_time_is_a_denial(box, internet):
    result = box.curl("-i https://hasty.example.com/")

    assert "Stockade-Reason: approval" in result.stdout
    assert "nobody answered in 1 seconds" in result.stderr
    assert waiting(box) == []
    assert_nothing_left(internet)


def test_server_that_speaks_first_is_dialled_only_after_the_answer(box, internet):
    internet.listen(5432, lambda sock: sock.sendall(b"banner"))
    script = "import socket; print(socket.create_connection(('db.example.com', 5432)).recv(6).decode())"

    with box.popen("python3", "-c", script) as call:
        asked = question(box)
        assert_nothing_left(internet)
        asked.allow()
        assert call.stdout.read() == "banner\n"


@pytest.mark.parametrize("url", ["https://api.example.com/orders/1", "https://pay.example.com/orders/1"])
def test_requests_that_differ_are_asked_about_and_released_one_by_one(stockade, box, internet, url):
    calls = {
        "?amount=1 body: to=bob&password=***": f"-d 'to=bob&password=hunter2' {url}?amount=1",
        "?amount=1000000 body: to=bob&password=***": f"-d 'to=bob&password=hunter2' {url}?amount=1000000",
        "?amount=1 body: to=eve&password=***": f"-d 'to=eve&password=hunter2' {url}?amount=1",
        "x-amount: 7": f"-d 'to=bob&password=hunter2' -H 'X-Amount: 7' -H 'X-Api-Key: hunter2' {url}?amount=1",
    }
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(curl(box, each)) for each in calls.values()]
        eventually(lambda: len(waiting(box)) == len(calls))
        table = stockade.ok("approval", "list", "--sandbox", box.name)
        assert [each for each in calls if each not in table] == []
        assert "hunter2" not in table + stockade.ok("approval", "list", "--json")

        [large] = [each for each in waiting(box) if each.request["query"] == "amount=1000000"]
        large.allow()
        assert clients[1].stdout.read() == "ok\n"
        stockade.ok("approval", "deny", *(each.id for each in waiting(box)))

    assert [(each.target, each.body) for each in internet.requests] == [
        ("/orders/1?amount=1000000", b"to=bob&password=hunter2")
    ]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_large_body_waits_whole_and_arrives_whole(box, internet, version):
    size = limits.HELD_BODY_BYTES + 1
    digest = box.ok(f"head -c {size} /dev/urandom >/tmp/large; sha256sum </tmp/large").split()[0]

    with curl(box, f"{version} -X POST -T /tmp/large https://api.example.com/orders/large") as call:
        asked = question(box)
        assert_nothing_left(internet)
        asked.allow()
        assert call.stdout.read() == "ok\n"

    assert [each.body_sha256 for each in internet.requests] == [digest]


@pytest.mark.parametrize(
    ("host", "client"),
    [
        ("left.example.com", "curl -s --http2 https://{host}/"),
        ("left.example.com", "curl -s --http1.1 https://{host}/"),
        ("left.example.com", "head -c 20000000 /dev/zero | curl -s --http1.1 --data-binary @- https://{host}/"),
        ("direct.example.com", "curl -s https://{host}/"),
        ("db.example.com", "echo drop | curl -s telnet://{host}:5432"),
    ],
)
def test_question_ends_with_its_client(box, internet, host, client):
    with box.popen("sh", "-c", f"{client.format(host=host)} & read _; kill $!", stdin=subprocess.PIPE):
        question(box)

    # It takes no timer. The shortest that could end it is this one.
    eventually(lambda: not waiting(box), limits.HALF_CLOSED_SECONDS / 2)
    assert box.denials() == {("approval", host)}
    assert_nothing_left(internet)


def test_call_through_the_forward_proxy_waits_too(stockade, box, internet):
    proxy = stockade.ok("sandbox", "proxy-url", box.name).strip()

    with subprocess.Popen(["curl", "-skx", proxy, "https://proxied.example.com/"], stdout=subprocess.PIPE) as call:
        asked = question(box)
        assert_nothing_left(internet)
        asked.allow()
        assert call.stdout.read() == b"ok\n"


def test_questions_are_bounded_and_end_with_their_sandbox(stockade, policy, internet):
    with Box(stockade, "--policy", policy) as box:
        with curl(box, "-N --parallel --parallel-immediate 'http://host[1-33].example.com/'") as calls:
            assert "denied (limit)" in calls.stdout.readline()
            assert len(waiting(box)) == 32
            stockade.ok("sandbox", "stop", box.name)
        eventually(lambda: not waiting(box))
    assert_nothing_left(internet)


def test_new_policy_decides_the_calls_that_wait(stockade, policy, internet, tmp_path):
    (new := tmp_path / "new.yaml").write_text("rules:\n  - allow: a.example.com\n  - ask: c.example.com\n")
    with Box(stockade, "--policy", policy) as box:
        a, b, c = (curl(box, f"https://{name}.example.com/") for name in "abc")
        with a, b, c:
            eventually(lambda: len(waiting(box)) == 3)
            [kept] = [each for each in waiting(box) if each.host == "c.example.com"]
            stockade.ok("sandbox", "update", box.name, "--policy", new)

            assert (a.stdout.read(), b.wait() != 0) == ("ok\n", True)
            assert [each.id for each in waiting(box)] == [kept.id]
            kept.deny()
    assert internet.resolver.names == {"a.example.com"}


def test_approval_outlasts_a_restart_and_a_question_does_not(fresh_stockade, policy, internet):
    box = Box(stockade := fresh_stockade(), "--policy", policy)
    with curl(box, "https://kept.example.com/") as call:
        question(box).allow("sandbox")
        assert call.stdout.read() == "ok\n"
    with curl(box, "https://lost.example.com/") as call:
        question(box)
        for worker in stockade.json("server", "status")["workers"]:
            os.kill(worker, signal.SIGKILL)
        assert call.wait() != 0
    eventually(lambda: not waiting(box))

    stockade.ok("server", "stop")

    assert box.curl("https://kept.example.com/").stdout == "ok\n"
    assert internet.resolver.names == {"kept.example.com"}


def test_whoever_runs_the_command_is_told_how_to_answer(stockade, box):
    with box.popen("curl", "-s", "https://told.example.com/") as command:
        said = command.stderr.readline()
        assert "told.example.com:443 waits for an answer" in said
        stockade.ok(*said.split("`")[1].split()[1:])

        assert command.communicate(timeout=60)[0] == "ok\n"
