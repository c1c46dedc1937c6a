"""The sign-on file, and the bounds that need no provider."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from stockade import InvalidInput, Unavailable
from stockade.model import limits
from stockade.server.access import sign_on
from stockade.server.sign_on_settings import SignOnSettings, load
from stockade.server.store.store import Store
from stockade.server.store.tokens import Token

GUIDE = (Path(__file__).parents[3] / "docs/guides/sign-on.md").read_text()
FILE = """\
people:
  issuer: https://login.example.com
  client-id: stockade
  client-secret-file: secret
  roles:
    user: [engineers]
workloads:
  - name: ci
    issuer: https://ci.example.com
    audience: stockade
    rules:
      - subject: repo:acme/app:*
        user: app
"""


@pytest.fixture
def loaded(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "secret").write_text("hush\n")
        (file := tmp_path / "sign-on.yaml").write_text(text, encoding)
        return load(str(file), "STOCKADE_SIGN_ON")

    return read


def test_the_file_means_the_same_as_people_save_and_spell_it(loaded):
    clean = loaded(FILE)
    assert (clean.people.secret(), clean.workloads[0].rules[0].role) == ("hush", "user")
    assert loaded(FILE.replace("\n", " \r\n"), "utf-8-sig") == clean
    assert loaded(FILE.replace("client-id", "clientId").replace("[engineers]", "engineers")) == clean


def test_the_guides_files_load(loaded):
    texts = re.findall(r"```yaml\n((?:people|workloads):.*?)```", GUIDE, re.DOTALL)
    assert [bool(loaded(each.replace("client-secret\n", "secret\n")).people) for each in texts] == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("https://login", "http://login", ":2: `issuer` needs TLS"),
        ("login.example.com", "login.example.com/.well-known/openid-configuration", ":2: this is the discovery"),
        ("client-id", "clent-id", ":3: unknown key 'clent-id'; did you mean `client-id`?"),
        ("file: secret", "file: gone", ":4: cannot use `client-secret-file`: No such file"),
        ("user: [engineers]", "users: [engineers]", ":6: unknown key 'users'"),
        ("[engineers]", "[]", ":6: no group has a role"),
        ("  roles:", "  session: 12\n  roles:", ":5: `session`: '12' is not a duration"),
        ("name: ci", "name: sso", ":8: 'sso' cannot name an issuer"),
        ("    audience: stockade\n", "", ":8: an entry of `workloads` needs `audience`"),
        ("ci.example.com", "login.example.com", ":8: people's ID tokens have this audience too"),
        ("repo:acme/app:*", "'*'", ":12: this rule would take anyone's token"),
        ("subject: repo:acme/app:*", "role: user", ":12: this rule would take anyone's token"),
        ("user: app", "user: sso:alice", ":13: 'sso:alice' cannot name a user"),
        ("user: app", "user: app\n        role: root", ":14: there is no role 'root'"),
        ("user: app\n", "user: app\n" + FILE.partition("workloads:\n")[2], ":14: an entry above has this name"),
    ],
)
def test_a_mistake_is_told_with_its_line(loaded, old, new, said):
    with pytest.raises(InvalidInput, match=re.escape(said)):
        loaded(FILE.replace(old, new))


@pytest.mark.slow
def test_a_server_does_not_start_with_sign_on_that_nobody_could_use(loaded, fresh_stockade, tmp_path):
    loaded(FILE)
    assert (
        "set STOCKADE_LISTEN too" in fresh_stockade(STOCKADE_SIGN_ON=tmp_path / "sign-on.yaml")("token", "list").stderr
    )


def test_strangers_steps_are_bounded_by_rate(monkeypatch):
    monkeypatch.setattr(sign_on.time, "monotonic", lambda: now)
    now = 0
    service = sign_on.SignOn(SignOnSettings(), None, None, "", None)
    for now, allowed in ((0, limits.LOGIN_STEPS_BURST), (1, limits.LOGIN_STEPS_PER_SECOND)):  # noqa: B007
        for _ in range(allowed):
            service.count_step()
        with pytest.raises(Unavailable, match="too many logins"):
            service.count_step()


def test_a_persons_expired_and_oldest_tokens_give_way(tmp_path):
    store = Store(tmp_path)
    for number, (user, expires) in enumerate([("other", 1), ("sso:a", 99), ("sso:a", 99), ("sso:a", 99), ("sso:a", 1)]):
        store.tokens.add(Token(str(number), user, "user", number, expires))
    assert store.tokens.trim("sso:a", 50, 2) == {"1", "4"}
    assert [each.id for each in store.tokens.all()] == ["0", "2", "3"]
    store.database.close()


def test_neither_the_command_nor_a_server_without_sign_on_imports_its_library():
    script = (
        "import sys, stockade.server.wiring, stockade.cli.main as m; m.build_parser(); print('joserfc' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
