"""`stockade policy check`, which needs no server."""

import pytest

pytestmark = pytest.mark.slow

POLICY = "rules:\n  - deny: admin.example.com\n  - allow: '*.example.com'\n"


@pytest.fixture
def check(fresh_stockade, tmp_path):
    stockade = fresh_stockade()

    def check(text, encoding="utf-8"):
        (tmp_path / "policy.yaml").write_bytes(text.encode(encoding))
        return stockade("policy", "check", "policy.yaml", cwd=tmp_path)

    yield check
    assert list(stockade.home.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_policy_is_the_same_as_windows_saves_it(check, encoding):
    assert check(POLICY.replace("\n", "\r\n"), encoding).stdout == "policy.yaml: ok, 2 rules\n"


@pytest.mark.parametrize(
    ("old", "new", "fix"),
    [("allow", "alow", "`allow`"), ("'", "", "quotes"), ("'*", "'https://www", "www.example.com")],
)
def test_error_gives_file_line_and_fix(check, old, new, fix):
    result = check(POLICY.replace(old, new))

    assert (result.returncode, result.stdout) == (1, "")
    assert "policy.yaml:3: " in result.stderr
    assert fix in result.stderr


def test_hidden_rule_is_a_warning(check):
    result = check(POLICY + "  - deny: www.example.com\n")

    assert result.returncode == 0
    assert "warning: policy.yaml:4: " in result.stderr
