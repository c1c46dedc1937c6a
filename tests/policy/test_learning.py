from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model.limits import RECORD_TEXT
from stockade.model.push import Push, is_ref
from stockade.policy.calls import Call
from stockade.policy.effective import EffectivePolicy
from stockade.policy.loader import load
from stockade.policy.tools.folding import PATTERNS, fold
from stockade.policy.tools.learning import learn
from stockade.policy.tools.recorded import recorded_calls
from stockade.policy.trials import Trial

HOST = "api.example.com"


def row(method=None, path=None, **fields):
    kind = "http" if method else "connect"
    usual = {"kind": kind, "verdict": "allow", "reason": "rule", "host": HOST, "port": 443, "transport": "upstream"}
    return usual | {"method": method, "path": path, "credentials": None, "facts": None, "count": 1} | fields


def learned(*rows):
    return learn("job", recorded_calls(rows), {"stored"})


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("/v1/repos/acme/issues/1234/comments", "/v1/repos/acme/issues/*/comments"),
        ("/oauth2/s3/x86_64/base64/v1beta1", "/oauth2/s3/x86_64/base64/v1beta1"),
        ("/jobs/6f1c0a52-3b7e-4d11-9c55-0e2f7a9b1c34/", "/jobs/*/"),
        ("/v1/files/file_011CNha8iCJcU1wXNR6q4V8w", "/v1/files/*"),
        (f"/v2/app/blobs/sha256:{'ab12' * 16}", "/v2/app/blobs/*"),
        (f"/packages/f9/ab/{'3c' * 30}/lib-2.32.3-py3-none-any.whl.metadata", "/packages/*/*/*/lib-*.whl.metadata"),
        ("/@scope/name/-/name-1.0.0.tgz", "/@scope/name/-/name-*.tgz"),
        ("/@scope%2fname", "/@scope%2Fname"),
        ("/orders/17.json", "/orders/*.json"),
        ("/a/*/**", "/a/%2A/%2A%2A"),
    ],
)
def test_identifiers_are_folded_and_names_are_kept(path, pattern):
    assert fold([path]) == [pattern]


def test_many_names_in_one_place_are_folded():
    names = [a + b for a in "ghijklm" for b in "nopqrstu"]
    paths = [path for name in names for path in (f"/{name}", f"/{name}/-/{name}-1.0.0.tgz")]

    assert fold(paths) == ["/*", "/*/-/*"]
    assert len(fold(f"/docs/{name[0]}/{name[1]}" for name in names)) <= PATTERNS


SEGMENTS = st.lists(st.sampled_from([*"a1.-_:;,*#{'\"\\ @", "%2f", "%25", "%ff", "12ab34cd", ".whl"]), max_size=4)
PATHS = st.lists(SEGMENTS.map("".join) | st.just("x" * 600), max_size=4).map(lambda each: "/" + "/".join(each))


@given(st.lists(st.tuples(st.sampled_from(["GET", "HEAD", "POST", "M-SEARCH"]), PATHS), max_size=40))
def test_every_recorded_request_passes_and_no_other_host_does(requests):
    text = learned(*(row(method, path[:RECORD_TEXT]) for method, path in requests))
    policy = EffectivePolicy(load(text, "learned").policy)

    for method, path in requests:
        assert Trial(Call(HOST, 443, method, path)).decide(policy).allowed or len(path) >= RECORD_TEXT, text
    assert not Trial(Call("other.example.com")).decide(policy).allowed


NAMES = st.text(st.sampled_from("ab/,#]{'\"-+é😀\u2028\x85\xa0“"), min_size=1, max_size=5) | st.sampled_from(
    ["no", "refs/a"]
)


@given(NAMES.filter(lambda name: is_ref(f"refs/heads/{name}")), NAMES, st.text(max_size=30))
def test_text_of_a_sandbox_stays_text(branch, option, denied):
    push = Push((f"refs/heads/{branch}",), (), (option,))
    path = "/a/b.git/git-receive-pack"

    text = learned(
        row("POST", path, facts={"push": asdict(push)}), row("GET", f"/\n  - allow: '*'\n{denied}", verdict="deny")
    )

    policy = load(text, "learned").policy
    assert (len(policy.rules), text.replace("\n", "").isprintable()) == (1, True)
    assert Trial(Call(HOST, 443, "POST", path), push).decide(EffectivePolicy(policy)).allowed == (
        "# Left out" not in text
    )


@pytest.mark.parametrize(
    ("call", "warning"),
    [
        (row("M-SEARCH", "/a"), "every method"),
        (
            row("POST", "/a/git-receive-pack", facts={"push": {"updated": ["refs/heads/a"]}, "truncated": True}),
            "any ref",
        ),
        (row("GET", "/a/../b"), "Every request passes"),
    ],
)
def test_rule_that_has_to_be_wider_than_the_job_says_so(call, warning):
    assert warning in learned(call)


def test_push_that_found_no_origin_keeps_the_git_rules():
    text = learned(
        row("POST", "/a/git-receive-pack", facts={"failure": "origin-down", "push": {"updated": ["refs/heads/b"]}})
    )

    assert text.splitlines()[3:] == ["    git:", "      - repo: a", "        push: [b]"]


def test_each_host_gets_only_what_it_needed():
    text = learned(
        row(kind="dns", port=None),
        row(),
        row("GET", "/a", credentials="TOKEN,stored"),
        row("HEAD", "/a"),
        row("PUT", "/a"),
        row("DELETE", "/a", verdict="deny", reason="http-rule"),
        row(host="db.example.com", port=5432, transport="direct", facts={"tcp": True}),
        row(host="2001:db8::1", transport="direct"),
        row(kind="dns", host="looked-up.example.com", port=None),
        row(kind="dns", host="missing.example.com", port=None),
        row(kind="dns", host="missing.example.com", port=None, facts={"failure": "origin-unresolved"}),
    )

    assert text.splitlines()[1:] == [
        "rules:",
        '  - allow: "[2001:db8::1]:443"',
        "    transport: direct",
        "  - allow: api.example.com:443",
        "    credentials: [stored]",
        "    # It used the secret TOKEN: keep --secret TOKEN@api.example.com:443",
        "    http:",
        "      - allow: GET,PUT /a",
        "  - allow: db.example.com:5432",
        "    protocol: tcp",
        "  - allow: looked-up.example.com",
        "    # It made no request here.",
        "    http:",
        '      - deny: "* /**"',
        "",
        "# These were denied, and have no rule above:",
        "#   DELETE api.example.com:443/a (http-rule)",
    ]
