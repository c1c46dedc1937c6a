"""Which files and values are secret, and what stands in their place."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.workspace.secrets import masking, table
from stockade.workspace.secrets.table import Format

SECRET = "q7Zx2LmV9pRt4KwB8nYc"


def masked(text, name=".env"):
    result = masking.mask(name, text.encode(), table.format_of(f"/p/{name}"), {})
    return result and masking.PLACEHOLDER.sub(b"*", result.data).decode()


@pytest.mark.parametrize(
    ("form", "names"),
    [
        (Format.ASSIGNMENTS, ".env .ENV .env.local a/.env.production prod.env .env~ .envrc .npmrc .aws/credentials"),
        (Format.WHOLE, "id_ed25519 terraform.tfstate .kube/config .claude/.credentials.json .codex/auth.json .env.swp"),
        (Format.NETRC, ".netrc _netrc"),
        (Format.JSON, ".mcp.json auth.json"),
        (Format.IF_SHAPED, "server.pem tls.key service-account.json"),
        (None, "env.py environment.ts config Makefile package.json id_rsa.pub credentials.py .envoy/x.js"),
    ],
)
def test_files_are_known_by_name(form, names):
    assert {name: table.format_of(f"/p/{name}") for name in names.split()} == dict.fromkeys(names.split(), form)


@pytest.mark.parametrize(
    ("name", "text", "inside"),
    [
        (".env", "API_KEY=abc\nPORT=3000\n", "API_KEY=*\nPORT=3000\n"),
        (".env", "\ufeffexport DB_PASSWORD = 'a b#c' # note\r\n", "\ufeffexport DB_PASSWORD = '*' # note\r\n"),
        (".env", "A=1\rTOKEN=abc\rB=2", "A=1\rTOKEN=*\rB=2"),
        (".env", "URL=postgres://app:p@ss@db:5432/app", "URL=postgres://app:*@db:5432/app"),
        (".env", f"# OLD={SECRET}\nANYTHING={SECRET}", "# OLD=*\nANYTHING=*"),
        (".env", 'KEY="-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----"\nA=1', 'KEY="*"\nA=1'),
        (".env", f"OPENAI_API_KEY=sk-proj-{SECRET}", "OPENAI_API_KEY=sk-proj-*"),
        (".env", "HOOK=https://example.com/?a=1&token=abc", "HOOK=https://example.com/?a=1&token=*"),
        (".npmrc", "//example.com/:_authToken=abc\nsave-exact=true", "//example.com/:_authToken=*\nsave-exact=true"),
        (".pypirc", "[a]\nusername = me\npassword: abc\n", "[a]\nusername = me\npassword: *\n"),
        (".netrc", "machine example.com login me password abc", "machine example.com login me password *"),
        (".mcp.json", '{"env": {"API_KEY": "abc", "MODE": "x"}}', '{"env": {"API_KEY": "*", "MODE": "x"}}'),
        ("a.tfvars", "password = <<END\nabc\nEND\n", None),
        ("secrets.yaml", "token: |\n  abc\n", None),
        (".env", "T\0O\0K\0E\0N\0=\0a\0", None),
    ],
)
def test_only_the_secret_changes_or_else_the_file_is_left_out(name, text, inside):
    assert masked(text, name) == inside


def test_settings_stay():
    text = """
        PORT=3000
        MAX_TOKENS=4096
        AUTH_ENABLED=true
        TOKEN_URL=https://example.com:8443/oauth/token
        KEY_FILE=./keys/dev.pem
        API_KEY=
        SECRET=${OTHER}
        MODEL=some-model-20260101
        BUCKET=my-company-production-assets
    """
    assert masked(textwrap.dedent(text)) == textwrap.dedent(text)


lines = st.sampled_from(
    ["TOKEN=", "A=", "password: ", "[s]", "# ", "export ", '"', "'", "\n", "\r\n", " ", SECRET, "é"]
)


@given(st.lists(lines, max_size=12).map("".join), st.sampled_from([Format.ASSIGNMENTS, Format.NETRC, Format.JSON]))
def test_a_random_token_never_stays_and_an_unchanged_file_comes_back_whole(text, form):
    if result := masking.mask(".env", text.encode(), form, {}):
        assert SECRET.encode() not in result.data
        assert masking.restore(result.data, form, result.hidden) == text.encode()


def test_a_value_comes_back_under_its_own_key_alone():
    result = masking.mask(".env", b"TOKEN=real\n", Format.ASSIGNMENTS, {})
    moved = result.data + result.data.replace(b"TOKEN", b"PUBLIC_TITLE") + b"# " + result.data

    assert masking.restore(moved, Format.ASSIGNMENTS, result.hidden) == b"TOKEN=real\n" + moved[len(result.data) :]


def test_a_key_is_known_by_its_shape_and_code_that_quotes_one_is_not():
    key = b"-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n"

    assert [table.is_key(each) for each in (key, b"KEY = '''\n" + key, b"-----BEGIN CERTIFICATE-----\n")] == [
        True,
        False,
        False,
    ]
