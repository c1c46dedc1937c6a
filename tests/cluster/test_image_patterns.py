import pytest

from stockade.drivers.kubernetes.images import matches


@pytest.mark.parametrize(
    ("reference", "is_matched"),
    [
        ("eu.example.com/agents/coder:v1", True),
        ("eu.example.com/agents/team/coder:v1", True),
        ("eu.example.com/other/coder:v1", False),
        ("example.net/eu.example.com/agents/coder:v1", False),
    ],
)
def test_a_wildcard_in_the_registry_stays_in_the_registry(reference, is_matched):
    assert matches(reference, ("*.example.com/agents/*",)) == is_matched
