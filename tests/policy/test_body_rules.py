"""`model`, `graphql`, `mcp` and `rate` in a policy, its ceiling and its tests."""

import pytest

from stockade.model.errors import InvalidInput
from stockade.model.usage import parse_budget
from stockade.policy.calls import Call
from stockade.policy.effective import EffectivePolicy
from stockade.policy.hosts import Host, Target
from stockade.policy.loader import load
from stockade.policy.tools.explanation import Explanation
from stockade.policy.trials import Outcome, Trial, failures

POLICY = """
rules:
  - allow: llm.example.com
    model: {api: anthropic, models: ["claude-*"], tools: [web_search], budget: 2000000 tokens}
  - allow: gateway.example.com
    model:
      - {api: openai, path: /openai/v1}
      - {api: gemini}
    http:
      - deny: POST /openai/v1/embeddings
      - allow: "* /**"
  - allow: api.git.example.com
    graphql:
      - allow: query *
      - allow: mutation createPullRequest
  - allow: mcp.example.com
    mcp:
      - deny: search_private
      - allow: search_*
      - ask: create_issue
      - allow: method prompts/get
    rate: 60/minute
tests:
  - allow:
      - model https://llm.example.com/v1/messages claude-x web_search
      - GET https://llm.example.com/v1/models
      - model https://gateway.example.com/openai/v1/responses any
      - model https://gateway.example.com/v1beta/models/g:countTokens g
      - POST https://gateway.example.com/openai/v1/files
      - graphql https://api.git.example.com/graphql query viewer, mutation createPullRequest
      - mcp https://mcp.example.com/mcp search_code, method tools/list, method prompts/get
  - deny:
      - model https://llm.example.com/v1/messages gpt
      - model https://llm.example.com/v1/messages claude-x web_fetch
      - POST https://llm.example.com/v1/messages/batches
      - model https://gateway.example.com/openai/v1/responses any mcp
      - model https://gateway.example.com/openai/v1/embeddings any
      - PUT https://gateway.example.com/openai/v1/Responses/
      - graphql https://api.git.example.com/graphql query viewer, mutation mergePullRequest
      - graphql https://api.git.example.com/repos/a/b/forks query viewer
      - mcp https://mcp.example.com/mcp search_PRIVATE
      - mcp https://mcp.example.com/mcp method resources/read
      - mcp https://mcp.example.com/mcp create_issue, delete_repo
  - ask: mcp https://mcp.example.com/mcp Create_Issue
"""
LOADED = load(POLICY, "policy.yaml")
MCP = Target(Host.parse("mcp.example.com"), 443)


def decide(call, ceiling=None, **more):
    return Trial.parse(call).decide(EffectivePolicy(LOADED.policy, ceiling and load(ceiling, "ceiling").policy, **more))


def test_the_policy_passes_its_own_tests():
    assert (len(LOADED.tests), list(failures(LOADED.tests, LOADED.policy)), LOADED.warnings) == (19, [], ())


def test_a_body_that_nobody_has_read_is_denied():
    assert not EffectivePolicy(LOADED.policy).decide_request(MCP, "POST", "/mcp").allowed


def test_both_layers_judge_and_count():
    ceiling = """
    rules:
      - {allow: llm.example.com, model: {api: anthropic, budget: 1k}}
      - {allow: mcp.example.com, rate: 9/second, mcp: [{allow: search_code, rate: 1/day}]}
      - {allow: api.git.example.com, mcp: [path: /graphql, allow: "*"]}
    """
    assert decide("model https://llm.example.com/v1/messages claude-x", ceiling).budget == 1000
    assert decide("model https://llm.example.com/v1/messages claude-x web_search", ceiling).by_ceiling
    rates = decide("mcp https://mcp.example.com/mcp search_code", ceiling).rates
    assert list(map(str, rates)) == ["9/second", "60/minute", "1/day"]
    assert decide("mcp https://mcp.example.com/mcp search_web", ceiling).by_ceiling
    for call in ("graphql https://api.git.example.com/graphql query a", "mcp https://api.git.example.com/graphql a"):
        assert not decide(call, ceiling).allowed


def test_an_exception_for_the_endpoint_lifts_no_rule_about_a_tool():
    excepted = [Call("mcp.example.com", 443, "POST", "/mcp")]
    assert Outcome.of(decide("mcp https://mcp.example.com/mcp create_issue", excepted=excepted)) is Outcome.ASK
    assert not decide("mcp https://mcp.example.com/mcp delete_repo", excepted=excepted).allowed


def test_explain_names_the_line_the_rate_and_the_budget():
    policy = EffectivePolicy(LOADED.policy)
    tool = Explanation.of(Trial.parse("mcp https://mcp.example.com/mcp search_code"), policy)
    model = Explanation.of(Trial.parse("model https://llm.example.com/v1/messages claude-x"), policy)
    assert (tool.line, tool.rates, model.line, model.budget) == (19, ["60/minute [policy.yaml:22]"], 4, 2_000_000)


@pytest.mark.parametrize(
    ("old", "new"),
    [("claude-*", "c*"), ("[web_search]", "[]"), ("2000000", "1"), ("60/", "6/"), ("query *", "query a")],
)
def test_each_key_is_part_of_the_policys_digest(old, new):
    assert EffectivePolicy(load(POLICY.replace(old, new), "p").policy).digest != EffectivePolicy(LOADED.policy).digest


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("model: anthropic", "write `model: {api: anthropic}`"),
        ("model: {api: antropic}", "anthropic"),
        ("model: {api: openai, budget: $5}", "not a number of tokens"),
        ("model: {api: openai, budget: 2,000,000}", "needs quotes"),
        ("model: {api: openai, tools: none}", "or [] for none"),
        ("budget: 1M", "belongs under `model:`"),
        ("graphql: [allow: createIssue]", "`mutation createIssue`"),
        ("mcp: []", "holds no list"),
        ('mcp: [allow: "a, b"]', "[one, other]"),
        ("mcp: [{allow: a, path: /x}]", "a dash of its own"),
        ("rate: 60", "60/minute"),
        ("rate: 5/ms", "not a rate"),
        ("rate: 0/hour", "from 1 to"),
        ("transport: direct, mcp: [allow: a]", "`mcp` needs interception"),
    ],
)
def test_a_mistake_is_told_with_its_fix(keys, said):
    with pytest.raises(InvalidInput, match=r"^p:1: ") as error:
        load(f"rules: [{{allow: a.example.com, {keys}}}]", "p")
    assert said in str(error.value)


def test_an_entry_that_never_decides_gets_a_warning():
    (warning,) = load('rules: [{allow: a.example.com, mcp: [allow: "*", deny: drop]}]', "p").warnings
    assert "`deny drop` is hidden" in warning


def test_a_budget_is_read_as_people_write_it():
    written = ("1500000", "1,500,000 tokens", "1.5M", "1500k Tokens", "1_500_000")
    assert {parse_budget(each, "") for each in written} == {1_500_000}
    for text in ("1.500", "1,5M", "0", "-1", "5 USD"):
        with pytest.raises(InvalidInput):
            parse_budget(text, "")


def test_a_model_rules_path_is_not_a_whole_endpoint():
    text = "rules:\n  - allow: llm.example.com\n    model: {api: openai, path: PATH}\n"
    with pytest.raises(InvalidInput, match=r"p.yaml:3: .* is an endpoint; .* so write /openai/v1$"):
        load(text.replace("PATH", "/openai/v1/chat/completions"), "p.yaml")
    (rule,) = load(text.replace("PATH", "/deployments/embeddings"), "p.yaml").policy.rules
    assert rule.models[0].paths == ("/deployments/embeddings",)
