"""The one table of secret files, for workspaces and for `--mount` folders."""

import re
from enum import Enum, auto


class Format(Enum):
    """How a secret file is laid out, which decides whether its values can be masked one by one."""

    ASSIGNMENTS = auto()  # KEY=VALUE or `key: value` on each line, perhaps under [sections].
    NETRC = auto()
    JSON = auto()  # Settings that may hold a key among other things.
    WHOLE = auto()  # Left out.
    IF_SHAPED = auto()  # Left out if it has the shape of a key. The name alone says too little.


# Each is matched against the end of a path, in lower case. The first that matches decides.
_NAMES = {
    Format.WHOLE: r"""
        \.?\.env[^/]*\.sw[a-p]  id_(rsa|dsa|ecdsa|ed25519)(_sk)?  [^/]+\.(p12|pfx|jks|keystore|ppk|kdbx)
        [^/]*\.tfstate(\.[^/]+)?  [^/]+\.tfvars\.json  credentials\.tfrc\.json  \.?terraform\.rc  \.terraformrc
        \.git-credentials  \.pgpass  \.vault-token  \.vault[-_]pass(word)?(\.txt)?  \.htpasswd  master\.key
        \.secrets/[^/]+  config/credentials/[^/]+\.key
        \.kube/config  [^/]*kubeconfig(\.ya?ml)?  \.docker/config\.json  \.dockercfg
        application_default_credentials\.json  gcloud/(credentials|access_tokens)\.db  \.azure/[^/]*token[^/]*
        \.aws/(sso|cli)/cache/[^/]+  \.credentials\.json  (\.codex|opencode)/auth\.json  oauth_creds\.json
        huggingface/(token|stored_tokens)  github-copilot/(apps|hosts)\.json  private-keys-v1\.d/[^/]+
    """,
    Format.ASSIGNMENTS: r"""
        \#?\.env(rc)?([._~\#-][^/]*)?  [^/]+\.env(~|\.bak|\.local)?  \.flaskenv  \.dev\.vars(\.[^/]+)?  \.secrets?
        \.npmrc  \.yarnrc(\.yml)?  \.pypirc  pip\.(conf|ini)  \.?pg_service\.conf  \.my\.cnf  \.s3cfg  \.boto
        [^/]+\.tfvars  credentials(\.toml)?  \.aws/config  rclone\.conf  \.?secrets\.(ya?ml|toml)  credentials\.ya?ml
        gh/hosts\.yml  \.aider\.conf\.yml  \.codex/config\.toml  \.bundle/config  \.sentryclirc  \.databrickscfg
        gradle\.properties  ([^/]*\.git|\.bare)/(modules/.+/)?config  \.gitconfig
        bin/(pre|post)?activate(\.(csh|fish|nu))?  activate\.d/env_vars\.sh
    """,
    Format.NETRC: r"[._]netrc",
    Format.JSON: r"""
        \.?mcp(_config)?\.json  \.claude\.json  \.(claude|gemini)/settings(\.local)?\.json  opencode\.jsonc?
        (credentials|secrets|auth|token|client_secret[^/]*|local\.settings)\.json  conda-meta/state
    """,
    Format.IF_SHAPED: r"[^/]+\.(pem|key|asc|p8)  id_[^/.]+  [^/]*(service|account|key|cred|firebase)[^/]*\.json",
}
_RULES = re.compile(
    "|".join(f"(?P<{form.name}>(?:{'|'.join(names.split())})\\Z)" for form, names in _NAMES.items()), re.IGNORECASE
)
# No rule takes a file with one of these endings, unless a name on its path starts with a dot. Most files have one.
_PLAIN_ENDINGS = tuple(f".{each}" for each in "py pyc js mjs ts tsx map md rs go c h java html css png so".split())
# The copies that editors and people leave. Each group is the name of the original.
_BACKUP = re.compile(r"(.+?)(?:~|\.(?:bak|backup|old|orig|save|~\d+~))+|#(.+)#|\.?(?P<swapped>.+)\.sw[a-p]")
# What an editor or `sed -i` writes a file to, before it gives it its name.
_SAVE_IN_PROGRESS = re.compile(r"sed(?=.*[A-Z])[A-Za-z0-9]{6}|\.goutputstream-\w{6}")

_KEY_STARTS = (b"-----BEGIN ", b"Bag Attributes", b"PuTTY-User-Key-File", b"AGE-SECRET-KEY-", b"# created: ", b"{")
_KEY = re.compile(
    rb"^-----BEGIN [A-Z0-9 ]*PRIVATE KEY|^PuTTY-User-Key-File|^AGE-SECRET-KEY-1"
    rb'|"private_?[kK]ey"\s*:\s*"-----BEGIN|"type"\s*:\s*"authorized_user"',
    re.MULTILINE,
)

# Kept from showing at the top of a lent folder even if the host makes them later.
USUAL_NAMES = """
    .env .env.local .env.development .env.production .envrc .npmrc .pypirc .netrc .git-credentials .credentials.json
    credentials credentials.json auth.json oauth_creds.json id_rsa id_ecdsa id_ed25519 terraform.tfstate
""".split()


def format_of(path: str) -> Format | None:
    """`path` is absolute, since some files are known by their folder."""
    if path.endswith(_PLAIN_ENDINGS) and "/." not in path:
        return None
    if (form := _by_name(path)) or not (backup := _BACKUP.fullmatch(path, start := path.rfind("/") + 1)):
        return form
    name = backup[backup.lastindex or 0]
    form = _by_name(path[:start] + name) or (_by_name(f"{path[:start]}.{name}") if backup["swapped"] else None)
    return Format.WHOLE if form and backup["swapped"] else form


def is_script(path: str) -> bool:
    """Most of these hold no secret, and have lines that would be taken for one."""
    return "activate" in path.rpartition("/")[2]


def _by_name(path: str) -> Format | None:
    at = len(path)
    found = []
    for _ in range(6):  # The most names that a rule spans.
        if (at := path.rfind("/", 0, at)) < 0:
            break
        if match := _RULES.match(path, at + 1):
            found.append(Format[str(match.lastgroup)])
    return found[-1] if found else None


def is_save_in_progress(name: str) -> bool:
    return name.startswith(("sed", ".gout")) and _SAVE_IN_PROGRESS.fullmatch(name) is not None


def is_key(data: bytes) -> bool:
    """Whether a file of any name is a private key or a cloud account's key. Source code that quotes one is not."""
    return data[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(_KEY_STARTS) and _KEY.search(data) is not None
