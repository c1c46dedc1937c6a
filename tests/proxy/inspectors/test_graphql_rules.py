"""`graphql` rules, end to end. tests/wire/inspect has each form of a request."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.box import Box
from lab.waiting import eventually

pytestmark = pytest.mark.slow
URL = "api.example.com/graphql"
POLICY = """
rules:
  - allow: api.example.com
    http:
      - allow: "* /**"
    graphql:
      - deny: query secrets
      - allow: query *
      - allow: mutation createPullRequest
      - ask: mutation closeIssue
"""


@pytest.fixture(scope="module")
def module_box(stockade, policy_file):
    with Box(
        stockade, "--policy", policy_file(POLICY), "--secret=TOKEN@api.example.com", env={"TOKEN": "r" * 30}
    ) as box:
        yield box


@pytest.fixture
def box(module_box, internet):
    module_box.forget()
    return module_box


def test_an_allowed_operation_leaves_unchanged_and_is_recorded(box, send, internet):
    body = json.dumps({"query": "mutation { a: createPullRequest(input: $x) { id } }", "variables": {"x": 1}}).encode()
    assert send(box, URL, body).status == 200
    assert [each.body for each in internet.requests] == [body]
    (record,) = box.records(kind="http")
    assert record["facts"]["operations"]["items"] == [{"kind": "mutation", "name": "createPullRequest"}]
    assert record["rule"].endswith("allow mutation createPullRequest")


def test_an_alias_in_a_batch_does_not_hide_a_field(box, send, internet):
    reply = send(box, URL, [{"query": "{viewer}"}, {"query": "mutation { createPullRequest: deleteRef }"}])
    assert (reply.status, reply.reason, len(reply.json), internet.requests) == (403, "http-rule", 2, [])
    assert "allows mutation deleteRef" in reply.json[1]["errors"][0]["message"]


def test_get_is_judged_too(box, send, internet):
    assert send(box, f"{URL}?query=%7Bsecrets%7D", method="GET").status == 403
    assert send(box, f"{URL}?query=%7Bviewer%7D", method="GET").status == 200
    assert [each.target for each in internet.requests] == ["/graphql?query=%7Bviewer%7D"]


@pytest.mark.parametrize("path", ["/GraphQL", "//graphql", "/graphql.json", "/graphql;x"])
def test_an_http_rule_opens_no_other_spelling_of_the_endpoint(box, send, internet, path):
    assert send(box, f"api.example.com{path}", {"query": "mutation {deleteRef}"}).reason == "malformed"
    assert internet.requests == []


def test_other_paths_follow_the_http_rules(box, send):
    assert send(box, "api.example.com/repos/acme/graphql", b"not JSON").status == 200


def test_a_compressed_body_is_judged_by_what_it_holds(box, send, internet):
    for field, status in (("deleteRef", 403), ("createPullRequest", 200)):
        body = gzip.compress(json.dumps({"query": f"mutation {{{field}}}"}).encode())
        assert send(box, URL, body, headers={"Content-Encoding": "gzip"}).status == status
    assert [each.body for each in internet.requests] == [body]


def test_the_summary_says_which_line_would_allow_it(box):
    done = box.curl(f"""https://{URL} --json '{{"query": "mutation {{addStar}}"}}'""")
    assert 'add `- allow: "mutation addStar"` under `graphql:`' in done.stderr


def test_a_lasting_answer_covers_that_field_alone(box, send, stockade, internet):
    with ThreadPoolExecutor() as threads:
        held = threads.submit(send, box, URL, {"query": "mutation {closeIssue(id: 7)}"})
        (question,) = eventually(lambda: stockade.json("approval", "list"))
        assert "[mutation closeIssue]" in json.dumps(question)
        assert "id: 7" in json.dumps(question)
        assert internet.requests == []
        stockade.ok("approval", "allow", question["id"], "--sandbox")
        assert held.result().status == 200
    assert send(box, URL, {"query": "mutation {closeIssue(id: 8)}"}).status == 200
    assert send(box, URL, {"query": "mutation {closeIssue(id: 8) deleteRef}"}).status == 403


def test_what_was_done_is_learned_and_replayed(stockade, policy_file, send, internet):
    with Box(stockade, "--policy", policy_file('rules: [{allow: api.example.com, graphql: [allow: "*"]}]')) as box:
        send(box, URL, {"query": "mutation {addStar}"})
        send(box, URL, {"query": "{viewer}"})
        learned = stockade.ok("policy", "learn", box.name)
        assert '- path: ["/graphql"]\n      - allow: mutation addStar\n      - allow: query viewer\n' in learned
        assert stockade.json("policy", "replay", "--sandbox", box.name, policy_file(learned)) == []
        (changed,) = stockade.json("policy", "replay", "--sandbox", box.name, policy_file(POLICY))
        assert (changed["now"], changed["call"]) == (
            "deny",
            "POST api.example.com:443/graphql [graphql mutation addStar]",
        )
