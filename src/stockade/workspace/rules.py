"""The tables of names that decide what does not go back to the host by itself."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Collection

# What programs load unasked, at any depth. A folder covers all that is in it. Each is a regular expression.
_LOADED = {
    "git reads it as a repository's own": r"\.git git~1 \.gitmodules \.lfsconfig \.gitconfig \.hg \.jj \.svn \.sl",
    "a hook runner loads it by itself": r"""
        \.husky \.huskyrc(\.\w+)? husky\.config\.\w+ \.githooks \.git-hooks \.hooks \.pre-commit-config\.ya?ml
        prek\.toml \.?lefthook(-local)?(\.\w+)? \.overcommit\.yml \.lintstagedrc(\.\w+)? lint-staged\.config\.\w+
        \.?simple-git-hooks\.\w+ \.cargo-husky \.commitlintrc\.[cm]?[jt]s commitlint\.config\.\w+
    """,
    "an editor loads it by itself": r"""
        \.vscode [^/]*\.code-workspace \.idea [^/]*\.(iml|ipr|iws) \.run \.fleet \.zed \.helix \.vs \.theia
        \.devcontainer \.devcontainer\.json \.exrc \.vimrc \.nvimrc \.lvimrc \.nvim\.lua \.lazy\.lua \.vim
        \.neoconf\.json \.dir-locals(-2)?\.el [^/]*\.sublime-(project|workspace) \.ycm_extra_conf\.py \.clangd
        \.?rust-analyzer\.(toml|json) rust-project\.json \.externaltoolbuilders \.gitpod\.yml \.replit
        \.gdbinit \.lldbinit \.pdbrc \.rprofile \.renviron \.ghci \.iex\.exs \.pryrc \.irbrc
        (eslint|prettier)\.config\.[cm]?[jt]s \.(eslint|prettier)rc\.[cm]?[jt]s rust-toolchain(\.toml)?
    """,
    "a coding agent loads it by itself": r"""
        \.claude \.claude\.json \.claude-plugin \.mcp\.json \.codex \.gemini \.cursor \.cursorrules \.windsurf
        \.windsurfrules \.opencode opencode\.jsonc? \.aider\.conf\.yml \.continue \.clinerules \.roo \.kiro \.amazonq
        \.agents \.qwen \.factory \.?crush\.json \.github/hooks \.stockade stockade\.ya?ml
    """,
    "a shell loads it by itself": r"""
        \.envrc \.env(\.(?!example|sample|template|dist)[^/]+)? \.flaskenv \.autoenv(_leave)?\.zsh \.config
        \.bashrc \.bash_(profile|login|logout|aliases) \.profile \.z(shrc|shenv|profile|login|logout) \.ssh
        \.?mise(\.[^/]+)?\.toml \.mise \.rtx\.toml \.tool-versions \.rvmrc \.ripgreprc devbox\.json devenv\.nix
        (flake|shell)\.nix mise/(config(\.[^/]+)?\.toml|conf\.d)
    """,
    "a package manager loads it by itself": r"""
        \.npmrc \.yarnrc(\.yml)? \.yarn/(plugins|releases|sdks) \.pnp\.[^/]+ \.?pnpmfile\.[cm]?js \.?bunfig\.toml
        pip\.(conf|ini) \.pypirc uv\.toml poetry\.toml \.pdm-python \.pdm-plugins \.condarc pyvenv\.cfg
        (site|user)customize\.py \.cargo \.mvn \.bundle gradle/wrapper nuget\.config \.terraformrc [._]netrc
        pnpm-workspace\.yaml
    """,
}
_REASONS = list(_LOADED)
_LOADED_NAME = re.compile("|".join(f"(?P<r{at}>{'|'.join(each.split())})" for at, each in enumerate(_LOADED.values())))
HOLDS_LOADED = frozenset((".yarn", ".github", "gradle", "mise"))  # The first names of the entries above that have two.
# Beside a file named HEAD, these make a folder a repository that runs programs for whoever enters it.
IN_A_BARE_REPOSITORY = frozenset(("config", "config.worktree", "commondir", "hooks", "modules", "worktrees"))

# Folders of code that was installed or compiled. The sandbox gets the host's, and its own stay on its side.
_DEPENDENCIES = frozenset(
    "node_modules bower_components jspm_packages .venv site-packages __pypackages__ .pixi .terraform .eggs".split()
)
_VENV_MARK, _CONDA_MARK = "pyvenv.cfg", "conda-meta"
_VENV_FOLDERS = frozenset("bin lib lib64 include share Scripts Lib Include".split())
# With anything else in it, a virtual environment is a project's folder too, as after `python -m venv .`.
IN_A_VENV = _VENV_FOLDERS | {_VENV_MARK, "etc", "man", "pip.conf", ".gitignore", ".lock", "CACHEDIR.TAG"}
# The same, but the host's are of no use inside.
CACHES = frozenset(
    """
    __pycache__ .pytest_cache .mypy_cache .ruff_cache .tox .nox .direnv .gradle .turbo .parcel-cache .pnpm-store
    """.split()
)
_CARGO_CACHES, _CARGO_MARK = frozenset(("deps", "build", "incremental", ".fingerprint")), ".cargo-lock"
# A folder may turn out to be something else when it gets one of these.
MARKS = frozenset((_VENV_MARK, _CONDA_MARK, _CARGO_MARK))


def plain(path: str) -> str:
    """As a file system that ignores case, or one of macOS or Windows, might take it."""
    if not path.isascii():
        path = "".join(each for each in unicodedata.normalize("NFKC", path) if unicodedata.category(each) != "Cf")
    return re.sub(r"[. ]+(?=/|\Z)", "", path.casefold().replace("\\", "/"))


def loaded_by(path: str) -> str | None:
    """Why a change to this path must wait for the user, if its name says so."""
    names = plain(path).split("/")
    for name in (*names, *map("/".join, itertools.pairwise(names))):
        if match := _LOADED_NAME.fullmatch(name):
            return _REASONS[int(str(match.lastgroup)[1:])]
    return None


def is_dependency_folder(name: str, contents: Collection[str], has_sibling: Callable[[str], bool]) -> bool:
    if name in _DEPENDENCIES or _CONDA_MARK in contents or (name in _VENV_FOLDERS and has_sibling(_VENV_MARK)):
        return True
    return _VENV_MARK in contents and IN_A_VENV.issuperset(contents)


def is_cache(name: str, has_sibling: Callable[[str], bool]) -> bool:
    return name in CACHES or (name in _CARGO_CACHES and has_sibling(_CARGO_MARK))


def names_dependencies(path: str) -> bool:
    return not _DEPENDENCIES.isdisjoint(plain(path).split("/"))


def names_cache(path: str) -> bool:
    return not CACHES.isdisjoint(plain(path).split("/"))
