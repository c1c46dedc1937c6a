"""The plan, carried out on listings with a file system's rules."""

from hypothesis import given, settings
from hypothesis import strategies as st

from stockade.workspace import paths
from stockade.workspace.plan import CONFLICT, plan
from stockade.workspace.versions import Kind, Version, is_folder

FOLDER = Version(Kind.FOLDER, 0o755)
VERSIONS = [None, FOLDER, FOLDER, Version(Kind.FOLDER, 0o700), Version(Kind.LINK, 0, "a")]
VERSIONS += [Version.of_bytes(data, 0o644) for data in (b"1", b"2")]
PATHS = ["a", "b", "a/a", "a/b", "a.b", "b/a", "a/a/a", "a/a/b"]

edits = st.lists(st.tuples(st.sampled_from(PATHS), st.sampled_from(VERSIONS)), max_size=6)
objections = st.sets(st.sampled_from(PATHS), max_size=2)


def edited(listing, changes):
    listing = dict(listing)
    for path, version in changes:
        if not is_folder(version):
            listing = {each: was for each, was in listing.items() if not paths.lies_in(each, path)}
        if version is not None:
            listing |= {each: FOLDER for each in paths.ancestors(path) if not is_folder(listing.get(each))}
            listing[path] = version
    return listing


def write(listing, path, version):
    assert is_folder(version) or not any(paths.parent(each) == path for each in listing), f"{path} is not empty"
    if version is None:
        listing.pop(path, None)
    else:
        assert "/" not in path or is_folder(listing.get(paths.parent(path))), f"{path} has no folder"
        listing[path] = version


def settle(agreed, host, sandbox, objected=()):
    """Rounds until one has nothing to do. Returns both sides, and what is held."""
    agreed, host, sandbox = dict(agreed), dict(host), dict(sandbox)
    for _ in range(4):
        planned = plan(PATHS, agreed, host, sandbox, lambda path: "objected" if path in objected else None)
        if not (planned.agree or planned.send or planned.write_back):
            return host, sandbox, planned.hold
        for path in planned.send:
            write(sandbox, path, host.get(path))
        for path in planned.write_back:
            write(host, path, sandbox.get(path))
        for path in PATHS:
            if host.get(path) == sandbox.get(path):
                agreed = {each: was for each, was in {**agreed, path: host.get(path)}.items() if was}
    raise AssertionError("it does not come to rest")


@given(edits, edits)
def test_the_changes_of_one_side_alone_all_cross(start, changes):
    agreed = edited({}, start)
    changed = edited(agreed, changes)

    assert settle(agreed, changed, agreed) == settle(agreed, agreed, changed) == (changed, changed, {})


@settings(max_examples=max(1500, settings.default.max_examples))
@given(edits, edits, edits, objections)
def test_nothing_is_lost_and_the_sides_differ_only_where_something_is_held(start, outside, inside, objected):
    agreed = edited({}, start)
    host, sandbox = edited(agreed, outside), edited(agreed, inside)

    new_host, new_sandbox, held = settle(agreed, host, sandbox, objected)

    for path in PATHS:
        was, ours, theirs = agreed.get(path), host.get(path), sandbox.get(path)
        if ours != was or path in objected:
            assert new_host.get(path) == ours
        if theirs != was and theirs is not None and not is_folder(theirs):
            assert new_sandbox.get(path) == theirs
            assert new_host.get(path) == theirs or path in held
        if new_host.get(path) != new_sandbox.get(path):
            assert any(paths.lies_in(path, each) or paths.lies_in(each, path) for each in held), path


def test_a_change_on_both_sides_is_held_unless_it_is_the_same():
    was, one, other = ({"a": Version.of_bytes(data, 0o644)} for data in (b"0", b"1", b"2"))

    assert settle(was, one, other) == (one, other, {"a": CONFLICT})
    assert settle(was, one, one) == (one, one, {})
