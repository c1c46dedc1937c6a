"""The exported trail verifies with the public key alone, and no change to it does."""

import base64
import hashlib
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_der_public_key
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from stockade.audit import signed_file
from stockade.model import limits
from stockade.server.store.records import public


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(limits, "CHECKPOINT_RECORDS", 2)


def fill(trail, numbers=range(1, 6)):
    """The status of the first comes after the second is stored, which is just before a checkpoint."""
    for number in numbers:
        trail.request(number, time=number, path=f"/{number}/é\x1b\u2028\U0001f600", credentials=["key"])
        trail.records()
        if number == 2:
            trail.write([1, 200])
            trail.records()
    return trail


def export(trail):
    return "".join(trail.store.signed_export.pieces()).splitlines()


def check(trail, lines, head=None):
    return signed_file.verify(
        lines, signed_file.parse_key(trail.store.signed_export.public_key), head and bytes.fromhex(head)
    )


def prune(trail, before):
    with trail.store.database.writing() as connection:
        trail.store.chain.prune(connection, before)


def canonical(fields, without):
    kept = {name: value for name, value in fields.items() if name != without}
    return json.dumps(kept, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def rehashed(lines):
    """As a forger would, who can work out every hash."""
    so_far = bytes.fromhex(json.loads(lines[0])["hash"])
    for fields in map(json.loads, lines):
        if "checkpoint" not in fields:
            so_far = hashlib.sha256(so_far + canonical(fields, "hash")).digest()
            fields["hash"] = so_far.hex()
        yield json.dumps(fields)


def test_the_export_holds_every_record_and_has_the_servers_heads(trail):
    earlier = fill(trail, range(1, 4)).verify().head
    lines = export(fill(trail, range(4, 6)))

    checked = check(trail, lines, earlier)

    assert (checked.ok, checked.records, checked.removed, checked.head) == (True, 5, 0, trail.verify().head)
    entries = [{name: value for name, value in json.loads(each).items() if name != "hash"} for each in lines]
    assert [each for each in entries if "kind" in each][1:] == list(map(public, trail.records()))[1:]
    assert {"status_of": 1, "status": 200} in entries
    assert [each["checkpoint"] for each in entries if "checkpoint" in each] == ["start", "middle", "middle", "end"]
    assert all(each.isascii() and each.isprintable() for each in lines)
    assert "cut off" in check(trail, lines, "ab" * 32).problem


def test_the_manuals_recipe_gives_the_same_hashes_and_signatures(file_trail):
    lines = export(fill(file_trail))
    key = load_der_public_key(base64.b64decode(file_trail.store.signed_export.public_key))

    assert list(rehashed(lines)) == lines
    for fields in map(json.loads, (lines[0], lines[-1])):
        key.verify(bytes.fromhex(fields["signature"]), b"stockade audit checkpoint\n" + canonical(fields, "signature"))


@pytest.mark.parametrize(("before", "removed"), [(3, 2), (9, 5)])
def test_a_trail_that_retention_has_cut_says_so_and_keeps_its_head(trail, before, removed):
    head = check(trail, export(fill(trail))).head
    prune(trail, before)

    checked = check(trail, export(trail), head)

    assert (checked.ok, checked.records, checked.removed, checked.head) == (True, 5 - removed, removed, head)


def test_replicas_sign_one_trail_with_one_key(pair):
    first, second = pair
    fill(first, range(1, 4))
    pieces = second.store.signed_export.pieces()
    begun = next(pieces)
    fill(second, [4])
    fill(first, [5])

    checked = check(first, "".join([begun, *pieces]).splitlines())

    assert (checked.ok, checked.records, checked.head) == (True, 5, first.verify().head)


def test_an_export_that_retention_overtakes_fails(trail):
    pieces = fill(trail).store.signed_export.pieces()
    begun = next(pieces)
    prune(trail, 5)

    lines = "".join([begun, *pieces]).splitlines()

    assert "export again" in json.loads(lines[-1])["problem"]
    assert not check(trail, lines).ok


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE audit SET host = 'forged.example.com' WHERE seq = 4",
        "DELETE FROM audit WHERE seq = 5",
        "DELETE FROM audit_statuses",
        "INSERT INTO audit_statuses VALUES (3, 1, 200, '0')",
        "INSERT INTO audit_statuses VALUES (3, 2, 200, '0')",
        "INSERT INTO audit_statuses VALUES (3, -1, 200, '0')",
        "DELETE FROM audit_ends",
    ],
)
def test_a_broken_chain_is_not_signed(file_trail, change):
    fill(file_trail).tamper(change)

    lines = export(file_trail)

    assert "not intact" in json.loads(lines[-1])["problem"]
    assert "forged" not in "".join(lines)
    assert not check(file_trail, lines).ok


def test_no_line_can_be_removed_repeated_or_moved_and_no_end_cut(file_trail):
    lines = export(fill(file_trail))
    entries = [at for at, each in enumerate(lines) if '"middle"' not in each]  # Those only repeat what the last signs.
    forgeries = [[*lines, lines[1]], lines * 2]
    for at in entries:
        rest = lines[:at] + lines[at + 1 :]
        forgeries += [lines[:at], lines[at + 1 :], rest, [*lines[: at + 1], *lines[at:]]]
        forgeries += [[*rest[:to], lines[at], *rest[to:]] for to in entries if to != at]

    assert [each for each in forgeries if check(file_trail, each).ok] == []
    assert [each for each in forgeries if each and check(file_trail, rehashed(each)).ok] == []


def test_the_start_of_a_later_export_does_not_hide_the_first_records(file_trail):
    whole = export(fill(file_trail))
    prune(file_trail, 2)

    assert "another export" in check(file_trail, [export(file_trail)[0], *whole[2:]]).problem


values = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(["end", "start", []])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data(), value=values, is_removed=st.booleans())
def test_no_field_can_be_changed_added_or_removed(file_trail, data, value, is_removed):
    lines = export(file_trail if file_trail.records() else fill(file_trail))
    at = data.draw(st.integers(0, len(lines) - 1))
    fields = json.loads(lines[at])
    name = data.draw(st.sampled_from([*fields, "note", "checkpoint"]))
    fields[name] = value
    if is_removed:
        del fields[name]
    assume(json.dumps(fields) != lines[at])
    lines[at] = json.dumps(fields)

    assert not check(file_trail, lines).ok
    if name != "hash" and not isinstance(value, float):
        assert not check(file_trail, rehashed(lines)).ok


@pytest.mark.parametrize(
    ("old", "new"),
    [('{"seq"', '{"host": "forged.example.com", "seq"'), ("443", "443.0"), ("/1/", "/1/\udcff"), ("{", "[" * 10**5)],
    ids=["twice", "fraction", "undecodable", "deep"],
)
def test_json_that_readers_would_disagree_on_fails(file_trail, old, new):
    lines = export(fill(file_trail))
    lines[1] = lines[1].replace(old, new)

    assert check(file_trail, lines).problem.startswith("line 2")


def test_a_file_that_was_signed_anew_with_another_key_fails(file_trail):
    signer = signed_file.Signer(other := Ed25519PrivateKey.generate(), "2030-01-01T00:00:00Z", 0)
    lines = [signer.checkpoint_line(place, 0, bytes(32)) for place in ("start", "end")]
    relabelled = [json.dumps(json.loads(each) | {"key": file_trail.store.signed_export.public_key}) for each in lines]

    assert signed_file.verify(lines, other.public_key()).ok
    assert "another key" in check(file_trail, lines).problem
    assert "signature" in check(file_trail, relabelled).problem
