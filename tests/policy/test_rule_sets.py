"""`include: github`. tests/proxy/clients/test_github.py has the real `gh`."""

import json

import pytest

from stockade.model.errors import InvalidInput
from stockade.policy.effective import EffectivePolicy
from stockade.policy.loader import load
from stockade.policy.rule_sets.templates import text_of
from stockade.policy.tools.explanation import Explanation
from stockade.policy.trials import Trial, failures

API, REPO = "https://api.github.com", "https://api.github.com/repos/acme/app"
GRAPHQL = f"graphql {API}/graphql"
OWN = f"{GRAPHQL} query repository owner=acme name=app"
READS = ["git fetch https://github.com/acme/app", f"{REPO}/pulls/7/files", f"{OWN} .pullRequest.comments.author.login"]
WRITES = [
    "git push https://github.com/acme/app.git agent/fix",
    f"POST {REPO}/issues/7/comments",
    f"{GRAPHQL} mutation createPullRequest input.repositoryId=r input.headRefName=agent/fix .pullRequest.url",
    f"{GRAPHQL} mutation addComment input.subjectId=i",
]
MUTATIONS = """
    mergePullRequest enablePullRequestAutoMerge enqueuePullRequest mergeBranch updatePullRequestBranch updatePullRequest
    revertPullRequest addPullRequestReview submitPullRequestReview createCommitOnBranch createRef updateRef updateRefs
    deleteRef createLinkedBranch addLabelsToLabelable createDeployment deleteBranchProtectionRule updateRepository
""".split()
REST_WRITES = """
    PUT pulls/7/merge, PUT pulls/7/update-branch, PATCH pulls/7, POST pulls, POST pulls/7/reviews, POST merges,
    POST merge-upstream, PUT contents/a, DELETE contents/a, POST git/refs, PATCH git/refs/heads/main,
    DELETE git/refs/heads/main, POST branches/main/rename, POST releases, POST dispatches, POST statuses/abc,
    POST actions/workflows/1/dispatches, POST actions/runs/1/rerun, POST actions/runs/1/approve, POST forks, POST keys
""".split(",")
NEVER = [
    *(f"git push https://github.com/acme/app {each}" for each in ("main", ":agent/fix", "refs/tags/v1")),
    *(f"{GRAPHQL} mutation {each}" for each in MUTATIONS),
    *(f"{method} {REPO}/{path}" for method, path in map(str.split, REST_WRITES)),
    *(f"{REPO}/{each}" for each in ("hooks", "actions/variables", "secret-scanning/alerts", "issues/7/timeline")),
    *(f"{API}/{each}" for each in ("repos/acme/other", "user/repos", "search/code", "repositories/1")),
    *(f"{GRAPHQL} query {each}" for each in ("search", "organization", "resource", "nodes", "node .body")),
    "git fetch https://github.com/acme/other",
    f"POST {API}/repos/acme/other/issues/7/comments",
    f"{GRAPHQL} query repository owner=acme name=other",
    f"{GRAPHQL} query repository",
    f"{GRAPHQL} query viewer .repositories.name",
    f"{OWN} .owner.repositories.object.text",
    f"{OWN} .pullRequest.author.issues.body",
    f"{OWN} .pullRequest.headRepository.object.text",
    f"{OWN} .parent.object.text",
    f"{GRAPHQL} mutation createPullRequest input.repositoryId=r input.headRefName=main",
    f"{GRAPHQL} mutation createPullRequest input.repositoryId=r input.headRefName=stranger:agent/fix",
    f"{GRAPHQL} mutation addComment input.subjectId=i .subject.body",
]


def including(*rules, **tests):
    whole = [{"include": "github", "repo": "acme/app", **each} for each in rules]
    return load(json.dumps({"rules": whole, "tests": [{verb: each} for verb, each in tests.items()]}), "policy.yaml")


def problems(loaded):
    return [*failures(loaded.tests, loaded.policy), *loaded.warnings]


def test_it_opens_its_branches_pull_requests_and_comments_and_nothing_that_moves_another_ref():
    assert problems(including({"push": "agent/*"}, allow=READS + WRITES, deny=NEVER)) == []


def test_without_push_it_only_reads():
    assert problems(including({}, allow=READS, deny=WRITES + NEVER)) == []


@pytest.mark.parametrize(
    ("host", "rest", "graphql"),
    [
        ("git.example.com:8443", "git.example.com:8443/api/v3", "git.example.com:8443/api/graphql"),
        ("acme.ghe.com", "api.acme.ghe.com", "api.acme.ghe.com/graphql"),
    ],
)
def test_an_enterprise_server_takes_githubs_place(host, rest, graphql):
    allow = [f"git push https://{host}/acme/app agent/a", f"{rest}/repos/acme/app", f"graphql {graphql} query viewer"]
    deny = [f"PUT {rest}/repos/acme/app/pulls/7/merge", f"graphql {graphql} mutation deleteRef", "github.com"]
    assert problems(including({"host": host, "push": "agent/*"}, allow=allow, deny=deny)) == []


def test_several_includes_share_their_hosts_and_the_policys_own_entries_come_first():
    own = {"graphql": [{"allow": "mutation createIssue"}, {"deny": "query node"}], "http": [{"deny": "GET /user"}]}
    allow = [*WRITES, f"{GRAPHQL} query repository owner=acme name=lib", f"{GRAPHQL} mutation createIssue"]
    deny = [f"{API}/user", f"{GRAPHQL} query node", "git push https://github.com/acme/lib agent/fix"]
    assert problems(including({"push": "agent/*"}, {"repo": "acme/lib", **own}, allow=allow, deny=deny)) == []


def test_a_decision_cites_the_include_and_the_line_of_the_set():
    loaded = load("rules:\n  - include: github\n    repo: acme/app\n    push: a\n    credentials: token\n", "p.yaml")
    found = Explanation.of(Trial.parse(WRITES[3]), EffectivePolicy(loaded.policy))
    line = text_of("github").splitlines().index("      - allow: mutation addComment") + 1
    assert found.rule == f"p.yaml:2 github:{line} allow mutation addComment"
    assert (found.line, found.credentials) == (2, ["token"])


def test_an_earlier_rule_that_hides_it_is_told():
    (warning,) = load("rules:\n- allow: api.github.com\n- {include: github, repo: a/b}", "p.yaml").warnings
    assert warning.startswith("p.yaml:3 github:")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"include": "githab"}, "did you mean"),
        ({"include": "../schema.json"}, "no rule set"),
        ({"include": ["github"]}, "one name"),
        ({"allow": "example.com"}, "an `include` has"),
        ({"repo": ["a/b", "a/c"]}, "one repository"),
        *(({"repo": each}, "one repository") for each in ("app", "acme/*", "acme/..", "a/b/c", "a/$push")),
        ({"repo": "acme/app\n  - allow: '*'"}, "one repository"),
        *(({"host": each}, "not one host") for each in ("*", "*.example.com", "10.0.0.0/8", "a.example.com, b")),
        ({"push": ["a]\n  - allow: b"]}, "cannot name a ref"),
        ({"push": [{"allow": "a"}]}, "nested value"),
        ({"credentials": "a, b"}, "not a credential's name"),
    ],
)
def test_a_parameter_is_one_checked_value(given, cause):
    with pytest.raises(InvalidInput, match=f"^policy.yaml:1: .*{cause}"):
        including(given)


def test_a_branchs_name_is_never_read_as_a_parameter_or_as_yaml():
    (rule, _) = including({"push": "$repo,{a}#'"}).policy.rules
    assert rule.git[0].push == ("refs/heads/$repo,{a}#'",)
