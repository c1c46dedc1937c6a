"""What the chart's Job puts in the Secret, given what is there."""

from dataclasses import replace

import pytest

from stockade.model.errors import InvalidInput
from stockade.server.cluster.install_secret import Wanted, completed

WANTED = Wanted("stockade", "stockade", "", "", "", "db.example.com/postgres", ("localhost", "::1"))


def test_only_what_the_values_change_is_made_again():
    first = completed({}, WANTED)
    later = completed(first, replace(WANTED, admin_token="t" * 24, api_names=("example.com",)))

    assert completed(first, WANTED) == first
    assert {name for name in first if first[name] != later[name]} == {"admin-token", "api.crt", "api.key", "api-names"}
    assert completed({}, WANTED)["key"] != first["key"]


def test_a_given_key_is_taken_once_and_never_replaced():
    first = completed({}, given := replace(WANTED, key="k" * 32))

    assert first["key"] == completed(first, given)["key"] == completed(first, WANTED)["key"] == "k" * 32
    with pytest.raises(InvalidInput, match="encryptionKey differs"):
        completed(first, replace(WANTED, key="o" * 32))
