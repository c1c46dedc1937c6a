"""`model` rules and budgets, with requests written out. The providers' SDKs have tests of their own."""

import json
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import pytest

import lab
from lab.box import Box
from lab.waiting import eventually
from stockade.model import limits

pytestmark = pytest.mark.slow
URL = "llm.example.com/v1/messages"
POLICY = """
rules:
  - allow: llm.example.com
    model: {api: anthropic, models: ["claude-*"], tools: []}
"""
PROMPT = {"model": "claude-x", "max_tokens": 500, "messages": [{"role": "user", "content": "a private prompt"}]}
JSON = [("Content-Type", "application/json")]


@pytest.fixture
def provider(internet):
    """Answers with 70 tokens in and 30 out, once it is set."""
    may_answer = threading.Event()
    may_answer.set()

    def answer(request, sock):
        assert may_answer.wait(60)
        reply = {"content": [{"text": "a private reply"}], "usage": {"input_tokens": 70, "output_tokens": 30}}
        sock.sendall(lab.response(json.dumps(reply).encode(), headers=JSON))
        return True

    internet.route("/v1/messages", answer)
    yield may_answer
    may_answer.set()


@pytest.fixture(scope="module")
def module_box(stockade, policy_file):
    with Box(stockade, "--policy", policy_file(POLICY)) as box:
        yield box


@pytest.fixture
def box(module_box, provider):
    module_box.forget()
    return module_box


def tokens_of(box):
    return box.stockade.json("sandbox", "get", box.name)["tokens"]


def test_usage_is_in_the_record_the_sandbox_and_the_last_line_and_no_text_is(stockade, policy_file, provider):
    with Box(stockade, "--policy", policy_file(POLICY), "--budget", "1k") as box:
        done = box.curl(f"https://{URL} --json '{json.dumps(PROMPT)}'")
        assert "a private reply" in done.stdout
        assert "1 model call used 100 tokens: 70 in, 30 out; 900 of 1,000 are left" in done.stderr
        (record,) = box.records(kind="usage")
        assert record["facts"]["usage"] == {"input": 70, "output": 30, "cached": 0, "estimated": 0, "calls": 1}
        assert record["facts"]["model"]["models"] == ["claude-x"]
        assert "1, with 100 tokens" in stockade.ok("sandbox", "get", box.name)
        assert "private" not in json.dumps(box.records(kind="usage") + box.records(kind="http"))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}, "`web_fetch`"),
        ({"model": "other"}, "the model other"),
        ({"Messages": []}, "both 'messages' and 'Messages'"),
    ],
)
def test_a_refusal_is_the_providers_own_error(box, send, internet, change, said):
    reply = send(box, URL, PROMPT | change)
    assert (reply.status, reply.json["error"]["type"], internet.requests) == (403, "permission_error", [])
    assert said in reply.json["error"]["message"]


def test_only_inference_counts_and_the_list_pass(box, send):
    assert send(box, "llm.example.com/v1/models?limit=5", method="GET").status == 200
    assert send(box, f"{URL}/count_tokens", PROMPT).status == 200
    assert send(box, f"{URL}/batches", {"requests": []}).status == 403
    assert send(box, "llm.example.com/v1/files", method="GET").status == 403
    assert box.records(kind="usage") == []


def test_a_body_passes_up_to_its_bound_and_is_judged_to_its_end(box, send, internet):
    def with_image(size, **more):
        source = {"type": "base64", "data": "A" * size}
        return PROMPT | {"messages": [{"role": "user", "content": [{"type": "image", "source": source}]}]} | more

    size = limits.INSPECTED_BYTES - 1000
    assert send(box, URL, with_image(size, mcp_servers=[{"url": "https://example.com"}])).reason == "http-rule"
    assert send(box, URL, with_image(size + 1000)).reason == "limit"
    assert send(box, URL, with_image(size)).status == 200
    assert [each.body_size > size for each in internet.requests] == [True]


def test_past_the_budget_a_call_is_refused_until_it_is_raised(stockade, policy_file, send, provider, internet):
    with Box(stockade, "--policy", policy_file(POLICY), "--budget", "150") as box:
        replies = [send(box, URL, PROMPT) for _ in range(3)]
        assert ([each.status for each in replies], len(internet.requests)) == ([200, 200, 400], 2)
        assert (replies[2].reason, replies[2].headers["x-should-retry"]) == ("budget", "false")
        assert "used 200 tokens of its budget of 150" in replies[2].json["error"]["message"]
        stockade.ok("sandbox", "stop", box.name)
        stockade.ok("sandbox", "start", box.name)
        assert send(box, URL, PROMPT).status == 400
        stockade.ok("sandbox", "update", box.name, "--budget", "300")
        assert send(box, URL, PROMPT).status == 200


def test_the_last_lines_give_the_lowest_budget_and_fixes_that_keep_calls_counted(stockade, policy_file, provider):
    with Box(stockade, "--policy", policy_file(POLICY.replace("[]}", "[], budget: 50}")), "--budget", "5M") as box:
        others = "https://llm.example.com/v1/chat/completions https://llm.example.com/v1/files"
        said = box.curl(f"https://{URL} https://{URL} {others} --json '{json.dumps(PROMPT)}'").stderr
    assert "0 of 50 are left" in said
    assert "its budget of 50; to allow more, raise --budget or the rule's `budget`" in said
    assert 'completions (http-rule): to allow it, list `{api: openai, path: "/v1"}` under `model:`' in said
    assert "neither judged nor counted, add `- allow: POST /v1/files`" in said


def test_the_agent_gets_no_command_to_pass_on_that_would_open_an_unjudged_endpoint(box, send):
    reply = send(box, f"{URL}/batches", {"requests": []})
    assert (reply.status, "stockade allow" in reply.text) == (403, False)


def test_calls_at_once_pass_the_budget_by_one_at_most(stockade, policy_file, provider, internet):
    with Box(stockade, "--policy", policy_file(POLICY.replace("[]}", "[], budget: 250 tokens}"))) as box:
        script = f"-Z --parallel-immediate -w '%{{http_code}}\\n' -o '/tmp/#1' --json '{json.dumps(PROMPT)}'"
        statuses = box.curl(f"{script} 'https://{URL}?beta=[1-12]'").stdout.split()
        assert (sorted(statuses), len(internet.requests)) == (["200"] * 3 + ["400"] * 9, 3)


def test_a_client_that_hangs_up_is_charged_the_late_usage(stockade, policy_file, send, provider, internet):
    provider.clear()
    with Box(stockade, "--policy", policy_file(POLICY), "--budget", "100") as box:
        script = f"""
            import http.client, socket, struct, sys
            connection = http.client.HTTPSConnection("llm.example.com")
            connection.request("POST", "/v1/messages", {json.dumps(PROMPT)!r}, {dict(JSON)})
            sys.stdin.read()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        """
        with box.popen("python3", "-c", textwrap.dedent(script), stdin=PIPE) as client:
            eventually(lambda: internet.requests and internet.requests[0].complete)
            client.communicate()
        provider.set()
        eventually(lambda: tokens_of(box)["calls"])
        assert tokens_of(box) == {"input": 70, "output": 30, "cached": 0, "estimated": 0, "calls": 1}
        assert send(box, URL, PROMPT).reason == "budget"


def test_a_reply_without_usage_is_charged_its_limit_and_an_error_nothing(stockade, policy_file, send, internet):
    with Box(stockade, "--policy", policy_file(POLICY), "--budget", "1M") as box:
        internet.route("/v1/messages", lambda _, sock: sock.sendall(lab.response(b"{}", 529, JSON)))
        assert (send(box, URL, PROMPT).status, tokens_of(box)["calls"]) == (529, 0)
        internet.route("/v1/messages", lambda _, sock: sock.sendall(lab.response(b"{}", 200, JSON)))
        assert send(box, URL, PROMPT).status == 200
        used = tokens_of(box)
        assert (used["output"], used["estimated"]) == (500, used["input"] + 500)


def test_the_budget_outlasts_the_server_and_charges_what_was_under_way(
    fresh_stockade, policy_file, send, provider, internet
):
    stockade = fresh_stockade()
    with Box(stockade, "--policy", policy_file(POLICY), "--budget", "600") as box, ThreadPoolExecutor() as threads:
        assert send(box, URL, PROMPT).status == 200
        provider.clear()
        cut = threads.submit(send, box, URL, PROMPT)
        eventually(lambda: len(internet.requests) == 2)
        stockade.ok("server", "stop", "--force")
        assert cut.exception()
        provider.set()
        stockade("sandbox", "start", box.name)
        assert send(box, URL, PROMPT).reason == "budget"


def test_a_budget_that_would_count_nothing_is_refused(stockade):
    done = stockade("sandbox", "create", "--allow", "llm.example.com", "--budget", "1M")
    assert done.returncode != 0
    assert "no rule has `model`" in done.stderr


def test_the_ceiling_bounds_tools_and_tokens(fresh_stockade, policy_file, send, provider):
    stockade = fresh_stockade()
    stockade.ok("policy", "ceiling", policy_file(POLICY.replace("[]}", "[web_search], budget: 100}")))
    with Box(stockade, "--allow", "llm.example.com") as box:
        assert "ceiling" in send(box, URL, PROMPT | {"tools": [{"type": "web_fetch_20250910"}]}).text
        assert send(box, URL, PROMPT | {"tools": [{"type": "web_search_20250305"}]}).status == 200
        assert send(box, URL, PROMPT).reason == "budget"


def test_a_new_model_rule_applies_on_a_connection_that_is_open(stockade, policy_file, provider):
    script = f"""
import http.client, sys
connection = http.client.HTTPSConnection("llm.example.com")
for body in sys.stdin:
    connection.request("POST", "/v1/messages", body, {dict(JSON)})
    (reply := connection.getresponse()).read()
    print(reply.status, flush=True)
"""
    with (
        Box(stockade, "--allow", "llm.example.com") as box,
        box.popen("python3", "-c", script, stdin=PIPE, stdout=PIPE) as client,
    ):

        def status_of(body):
            client.stdin.write(json.dumps(body) + "\n")
            client.stdin.flush()
            return int(client.stdout.readline())

        assert status_of(PROMPT | {"model": "other"}) == 200
        stockade.ok("sandbox", "update", box.name, "--policy", policy_file(POLICY))
        assert (status_of(PROMPT), status_of(PROMPT | {"model": "other"})) == (200, 403)
