import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model.errors import InvalidInput
from stockade.policy.paths import PathPattern, RequestPath


def allows(pattern, path):
    return PathPattern.parse(pattern).matches_literally(RequestPath.parse(path))


def denies(pattern, path):
    return PathPattern.parse(pattern).matches_any_reading(RequestPath.parse(path))


@pytest.mark.parametrize(
    ("ambiguous", "twin"),
    [
        ("/a/../b", "/a/..b"),
        ("/a/./b", "/a/.b"),
        ("/a/..", "/a/x...y"),
        ("/a/%2e%2E/b", "/a/%2eb"),
        ("/a/..%2fb", "/a/x%2fb"),
        ("/a/..;/b", "/a/x;/b"),
        ("/a%5c../b", "/a%5cx/b"),
        ("/a/%252e%252e/b", "/a/%252eb"),
        ("/a/..%20/b", "/a/x%20/b"),
        ("/a/%ef%bc%8e%ef%bc%8e/b", "/a/%ef%bc%a1/b"),
        ("/a/%c0%ae%c0%ae/b", "/a/%e9/b"),
        ("/a\\b", "/a%5cb"),
        ("/a#b", "/a%23b"),
        ("/a b", "/a%20b"),
        ("/é", "/%c3%a9"),
        ("/a\n", "/a"),
        ("/a%00", "/a%30"),
        ("/a%250d", "/a%2541"),
        ("/100%", "/100%25"),
        ("/%25252541", "/%252541"),
        ("a", "/a"),
        ("", "/"),
        pytest.param("/" + "a" * 8192, "/" + "a" * 8191, id="length"),
    ],
)
def test_an_ambiguous_path_is_refused(ambiguous, twin):
    assert RequestPath.parse(twin).raw == twin
    with pytest.raises(InvalidInput):
        RequestPath.parse(ambiguous)


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("/", "/", "/a"),
        ("/a", "/%61", "/A"),
        ("/a", "/a", "/a/"),
        ("/a/", "/a/", "/a"),
        ("/a", "/a", "/a;x"),
        ("/a/b", "/a/b", "/a%2fb"),
        ("/a/*/b", "/a/x/b", "/a//b"),
        ("/*", "/@scope%2fname", "/@scope/name"),
        ("/@scope%2Fname", "/%40scope%2fname", "/@scope/name"),
        ("/a/**", "/a", "/ab"),
        ("/a/**", "/a/b/c/", "//a/b"),
        ("/**/b/**/c", "/b/b/x/c/c", "/c/b"),
        ("/*.txt", "/a.b.txt", "/key.pem;.txt"),
        ("/*.txt", "/a%20b.txt", "/key.pem%3f.txt"),
        ("/%2a", "/*", "/a"),
        ("/café", "/caf%C3%A9", "/cafe"),
    ],
)
def test_an_allow_matches_only_the_literal_reading(pattern, inside, outside):
    assert allows(pattern, inside)
    assert not allows(pattern, outside)


@pytest.mark.parametrize(
    "path",
    [
        *("/admin/keys", "/admin/keys/", "//admin///keys", "/ADMIN/Keys", "/%61dmin/keys"),
        *("/admin%2fkeys", "/admin%5ckeys", "/admin%252fkeys", "/%2561dmin/keys", "/adm%c4%b1n/keys"),
        *("/admin;x/keys;y", "/;x/admin/keys", "/admin%3bx/keys", "/admin;a%2fb/keys", "/admin;a%2fkeys"),
        *("/admin/keys%3fx", "/admin./keys%20"),
    ],
)
def test_a_deny_matches_every_reading_that_a_server_may_take(path):
    assert denies("/admin/keys", path)
    assert not denies("/admin/key", path)


def test_a_deny_is_as_wide_however_it_is_spelt():
    assert denies("/Admin/", "/admin")
    assert denies("/@scope%2fname", "/@scope/name")
    assert denies("/projects/*/keys", "/projects/a%2fb/%256beys;x")
    assert denies("/**/*.pem", "/a/b/KEY.PEM")
    assert not denies("/admin/*", "/admin/")
    assert not denies("/admin/**", "/administrator")


@pytest.mark.parametrize("text", ["a", "/a?b=1", "/a**", "/{id}", "/:id", "/a/../b", "/a\u200b", "/a,/b", "/5%"])
def test_a_path_pattern_that_would_never_match_is_refused(text):
    with pytest.raises(InvalidInput):
        PathPattern.parse(text)


@pytest.mark.timeout(5)
def test_hostile_paths_take_little_time():
    assert not denies("/**/a" * 20 + "/b", "/a" * 4000 + "%2f;x//")
    assert not denies("/" + "*a" * 20 + "*b", "/" + "a" * 8000)
    assert not denies("/b", "/" + "." * 8000 + "a")


def outcome(parse, raw):
    try:
        return parse(raw)
    except InvalidInput as error:
        return str(error)


@given(st.text("///aB.._~@;% \n", max_size=8))
def test_the_short_cut_equals_the_thorough_parse(text):
    for raw in (text, "/" + text):
        assert outcome(RequestPath.parse, raw) == outcome(RequestPath.parse_thoroughly, raw)


def plainly_matches(pattern, path):
    if not pattern:
        return not path
    if pattern[0] == "**":
        return any(plainly_matches(pattern[1:], path[skip:]) for skip in range(len(path) + 1))
    return bool(path) and pattern[0] in ("*", path[0]) and plainly_matches(pattern[1:], path[1:])


patterns = st.lists(st.sampled_from(["a", "ab", "*", "**"]), min_size=1, max_size=5)


@given(patterns, patterns, st.lists(st.sampled_from(["a", "ab"]), min_size=1, max_size=6))
def test_wildcards_equal_their_plain_definition(pattern, other, path):
    text, other_text, raw = ("/" + "/".join(parts) for parts in (pattern, other, path))
    expected = plainly_matches(pattern, path)
    assert allows(text, raw) == denies(text, raw) == expected
    if expected and PathPattern.parse(other_text).covers(PathPattern.parse(text)):
        assert allows(other_text, raw)
