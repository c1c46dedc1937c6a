"""A credential's old values are kept, sealed, for as long as a sandbox could be sent one back."""

import dataclasses

from stockade.model import limits
from stockade.model.secret import Secret
from stockade.model.spec import Resources, SandboxSpec
from stockade.policy.grant import Value
from stockade.server.credentials.history import History, as_former
from stockade.server.store.credentials import StoredCredential
from stockade.server.store.former_values import FormerValue
from stockade.server.store.sandboxes import PolicyChoice, StoredSandbox

KEY = StoredCredential("owner", "key", "KEY", ("api.example.com",), 0)
BOX = StoredSandbox(
    "id", "box", "owner", SandboxSpec(Resources(1, 1, 1, 1)), PolicyChoice(), 0, had_credentials=(KEY.id,)
)


def texts(trail):
    return [each.text for each in trail.store.credentials.former().get(KEY.id, ())]


def test_a_replaced_value_is_kept_with_the_hosts_that_it_had(trail):
    trail.store.credentials.put(KEY, Secret(b"old-value"))
    trail.store.credentials.put(dataclasses.replace(KEY, hosts=("www.example.com",)), Secret(b"new-value"))
    trail.reopen()

    assert trail.store.credentials.former() == {KEY.id: (FormerValue(KEY.hosts, False, b"old-value"),)}


def test_only_the_latest_are_kept_and_each_once(trail, monkeypatch):
    monkeypatch.setattr(limits, "FORMER_VALUES", 3)
    for text in (b"a", b"b", b"c", b"d", b"c", b"c", b"e"):
        trail.store.credentials.put(KEY, Secret(text))

    assert texts(trail) == [b"b", b"d", b"c"]


def test_a_command_is_not_kept_but_its_values_are(trail):
    renewed = dataclasses.replace(KEY, is_command=True, aws=True)
    keys = Value(Secret(b"secret"), 1.0, Secret(b"ASIAMADEUP"), Secret(b"session"))
    trail.store.credentials.put(renewed, Secret(b"print-keys"))
    trail.store.credentials.remember(renewed, as_former(renewed, keys))

    (history := History()).replace(trail.store.credentials.put(KEY, Secret(b"new-value")))

    ((_, kept),) = history.of(KEY.id)
    parts = (kept.secret, kept.aws_key_id, kept.aws_session)
    assert [each.reveal() for each in parts] == [b"secret", b"ASIAMADEUP", b"session"]


def test_a_deleted_credentials_values_go_with_the_last_sandbox_that_had_it(trail):
    for name in ("one", "two"):
        trail.store.sandboxes.add(dataclasses.replace(BOX, id=name, name=name), {})
    trail.store.sandboxes.add(dataclasses.replace(BOX, had_credentials=()), {})
    trail.store.credentials.put(KEY, Secret(b"old-value"))
    trail.store.credentials.delete(KEY)

    trail.store.sandboxes.delete("one")
    assert texts(trail) == [b"old-value"]
    trail.store.sandboxes.delete("two")
    assert texts(trail) == []


def test_values_that_were_moved_to_another_credential_do_not_open(trail):
    for text in (b"old-value", b"new-value"):
        trail.store.credentials.put(KEY, Secret(text))

    trail.tamper("UPDATE former_values SET owner = 'another'")

    assert trail.store.credentials.former() == {("another", "key"): ()}
