import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_each_test_that_the_security_model_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (TESTS.parent / "docs/start/security.md").read_text()))
    defined = {name for file in TESTS.rglob("test_*.py") for name in re.findall(r"def (test_\w+)", file.read_text())}

    assert len(named) > 40
    assert named - defined == set()
