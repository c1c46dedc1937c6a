"""Recognises the folder of an installed toolchain, and names the parts of it that are code.

Logins and settings lie beside those parts: pip.conf, etc/npmrc, conda-meta/state, credentials.toml.
"""

import glob
import os
from typing import NamedTuple

_ALWAYS = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share")


class Kind(NamedTuple):
    """Each field holds globs in the installation's folder."""

    marker: str
    parts: tuple[str, ...] = ()
    private: tuple[str, ...] = ()  # In the parts, and never shown.
    members: tuple[str, ...] = ()  # The installations that a version manager chooses from.


VIRTUAL_ENVIRONMENT = Kind("pyvenv.cfg", ("pyvenv.cfg",))
_NPMRC = ("lib/node_modules/npm/npmrc", "lib/node_modules/npm/.npmrc")
_KINDS = (
    VIRTUAL_ENVIRONMENT,
    Kind("conda-meta/history", ("condabin", "compiler_compat", "*-conda-linux-gnu"), _NPMRC),
    Kind("Homebrew/Library/Homebrew", ("Cellar", "opt"), _NPMRC),
    # pyenv, rbenv and their like. Their hooks stay out: after `pip install`, one would fail to write new shims.
    Kind("libexec/*env-version-name", ("shims", "version"), members=("versions/*",)),
    Kind("include/node/node.h", private=_NPMRC),
    Kind("lib/py*[0-9]/os.py"),
    Kind("lib/rustlib/components"),
    Kind("lib/ruby/*/*/rbconfig.rb"),
    Kind("lib/libjava.so", ("conf", "jmods", "release"), ("conf/management",)),
    Kind("pkg/tool/*/compile", ("pkg", "src", "go.env", "VERSION")),
)
# For a `bin` whose parent holds all manner of things, as ~/.local does.
BESIDE_A_BIN = ("lib/python3*", "lib/node_modules", "lib/perl5", "lib/ruby", "lib/*.so", "lib/*.so.*")
# What a program in a home chooses from, by the program's name.
MANAGED = {"rustup": ".rustup/toolchains/*", "uv": ".local/share/uv/python/*"}


def kind_of(folder: str) -> Kind | None:
    return next((kind for kind in _KINDS if matches(folder, kind.marker)), None)


def parts_of(folder: str, kind: Kind) -> list[str]:
    return matches(folder, *_ALWAYS, *kind.parts)


def matches(folder: str, *patterns: str) -> list[str]:
    found = (name for pattern in patterns for name in sorted(glob.glob(pattern, root_dir=folder)))
    return [os.path.join(folder, name) for name in found]
