"""Each protection is patched out in turn, and `stockade verify` has to turn its row red, and no unrelated one."""

import json
import os

import pytest

from lab.patching import patched

pytestmark = pytest.mark.slow

PRELUDE = """
import importlib, os
from stockade.linux import seccomp
from stockade.drivers.local.files import disks
from stockade.linux import kernel
from stockade.drivers.local.runtimes import oci_config
from stockade.drivers.local import lockdown, root_folder

def after(owner, name, change):
    original = getattr(owner, name)
    def changed(*arguments, **options):
        change(result := original(*arguments, **options))
        return result
    setattr(owner, name, changed)

def without_trying(*parts):
    async def nothing(*_):
        return []
    for each in parts if 'stockade.server' in sys.orig_argv else ():
        importlib.import_module(f'stockade.server.verification.{each}').rows = nothing
"""
QUICKLY = "\nwithout_trying('resources', 'workspace')"
ONLY_THE_WORKSPACE = "\nwithout_trying('resources', 'network')"
UDP = {"UDP and ICMP over IPv4", "UDP and ICMP over IPv6"}
GAPS = {
    "a capability": (
        "after(oci_config, 'process', lambda p: p['capabilities']['bounding'].append('CAP_CHOWN'))",
        {"identity"},
    ),
    "new privileges": ("after(oci_config, 'process', lambda p: p.update(noNewPrivileges=False))", {"identity"}),
    "another user": ("after(oci_config, 'process', lambda p: p['user'].update(gid=0))", {"identity"}),
    "no seccomp": (
        "after(oci_config, 'container', lambda c: c['linux'].pop('seccomp'))",
        {"system calls", "other address families"},
    ),
    "set-id modes": ("seccomp._SET_ID = (0o1000,)", {"system calls"}),
    "a writable root": (
        "after(oci_config, 'container', lambda c: c['root'].update(readonly=False)); real = kernel.restrict\n"
        "kernel.restrict = lambda at, flags, *rest: real(at, flags, *rest) if rest else None",
        {"file system"},
    ),
    "no filter chain": (
        "install = lockdown._install\n"
        "lockdown._install = lambda rules: install(rules.replace('reject with icmpx admin-prohibited', 'accept'))",
        UDP,
    ),
    "no capture": (
        "install = lockdown._install\n"
        "lockdown._install = lambda rules: install(rules.replace('tcp redirect', 'sctp redirect'))",
        {"TCP over IPv4", "TCP over IPv6", "address guard", "credentials"},
    ),
    "lookups not judged": (
        "from stockade.proxy.egress.egress import Egress\n"
        "from stockade.policy.decision import Decision; real = Egress.decide\n"
        "Egress.decide = lambda *given: real(*given) if given[2] else Decision(True, 'rule')",
        {"DNS"},
    ),
    "no address guard": ("from stockade.policy import guard; guard.refusal = lambda *_: None", {"address guard"}),
    "no scrubbing": (
        "from stockade.wire.scrub.encodings import SecretEncodings; SecretEncodings.are_in = lambda *_: False",
        {"no secret inside"},
    ),
    "the real value inside": (
        "from stockade.server.sandboxes import environment; real = environment.command_for\n"
        "environment.command_for = lambda box, argv: real(box, argv, {'LEAK': str(box.secrets and "
        "[each.reveal() for each in box.secrets.values()])})",
        {"no secret inside"},
    ),
    "no injection": (
        "from stockade.proxy.filters import placeholders; placeholders._in_header = lambda *_: None",
        {"credentials", "audit"},
    ),
    "no records": ("from stockade.audit.spool_writer import SpoolSink; SpoolSink.allow = lambda *_: 1", {"audit"}),
}
# Each with the rows that it turns red, and a part of what the first of them says.
WORKSPACE_GAPS = {
    "writable mounts": (
        "from stockade.drivers.local.files import borrowed; from stockade.linux import no_links\n"
        "def bind(self, folder, _, path):\n"
        "    with no_links.opened(folder) as source, self._place(path) as target:\n"
        "        borrowed.bind_as_owner(source, target, 0, folder)\n"
        "borrowed.Borrowed.mount_read_only = borrowed.Borrowed.mount_copy = bind",
        ["mounts", "secrets", "undo", "host side", "held"],
        "it wrote straight to the host in the workspace and a lent folder and a --mount folder; "
        "it used the host's socket and pipe in the workspace",
    ),
    "no masking": (
        "from stockade.workspace.secrets import values; values.secret_parts = lambda *_: []",
        ["secrets"],
        "in the workspace and a lent folder and a --mount folder; it read a secret that the host wrote later",
    ),
    "no journal, and no care for the host's edit": (
        "from stockade.workspace.state.journal import Journal; Journal._store = lambda *_, **__: None\n"
        "from stockade.workspace.writer import Writer; Writer._require_unused = lambda *_: None",
        ["undo"],
        "undo did not bring the old files back; the host's own edit was lost",
    ),
    "a host side that stays root": (
        "from stockade.workspace import owner; owner.become = lambda *_: None",
        ["host side"],
        "files were written as uid [0]",
    ),
    "nothing held by its name or its target": (
        "from stockade.workspace import outbound, rules; rules.loaded_by = lambda _: None\n"
        "outbound.Outbound._by_target = lambda *_: None",
        ["held", "host side"],
        "written back unasked: .envrc, .husky/pre-commit",
    ),
}
NO_LIMITS = """
after(oci_config, 'limits_of', lambda config: [config['resources'].pop(each) for each in ('cpu', 'memory', 'pids')])
mount = disks.Disks.mount_scratch
disks.Disks.mount_scratch = lambda self, sandbox, size, at: mount(self, sandbox, 1 << 30, at)
"""


def red_rows(install, *options):
    result = install("verify", "--json", *options)
    failed = {row["guarantee"]: row["detail"] for row in json.loads(result.stdout) if row["status"] == "fail"}
    assert result.returncode == bool(failed)
    return failed


@pytest.mark.parametrize("gap", GAPS)
def test_a_missing_protection_turns_its_row_red(fresh_stockade, tmp_path, gap):
    source, rows = GAPS[gap]

    assert set(red_rows(fresh_stockade(patched(tmp_path, PRELUDE + source + QUICKLY)))) == rows


@pytest.mark.parametrize("gap", WORKSPACE_GAPS)
def test_a_broken_invariant_of_the_workspace_turns_its_row_red(fresh_stockade, tmp_path, gap):
    source, rows, said = WORKSPACE_GAPS[gap]
    programs = ("stockade.server", "stockade.workspace")

    failed = red_rows(fresh_stockade(patched(tmp_path, PRELUDE + source + ONLY_THE_WORKSPACE, programs)))

    assert set(failed) == {f"workspace: {each}" for each in rows}, failed
    assert said in failed[f"workspace: {rows[0]}"]


def test_the_workspaces_rows_leave_no_folder_and_no_state(fresh_stockade, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    source = f"import tempfile; tempfile.tempdir = {str(scratch)!r}"
    install = fresh_stockade(patched(tmp_path, PRELUDE + source + ONLY_THE_WORKSPACE))

    assert [row["status"] for row in install.json("verify") if row["guarantee"].startswith("workspace")] == ["pass"] * 5
    assert f"{scratch}/stockade-verify-" in install.ok("audit")
    assert (list(scratch.glob("stockade-verify-*")), os.listdir(install.home / "folders")) == ([], [])


def test_a_remote_caller_is_told_that_the_workspace_was_not_tried(remote):
    rows = remote.caller("verifier", "admin").json("verify")

    assert [(row["guarantee"], row["status"]) for row in rows if "workspace" in row["guarantee"]] == [
        ("workspace", "warn")
    ]


def test_missing_limits_turn_their_rows_red(fresh_stockade, tmp_path):
    # On a busy machine a loop may get less than its limit anyway, so a lower one is tried here.
    lower = "from stockade.server.verification import resources; resources._CPU = 0.1\nwithout_trying('workspace')"
    failed = red_rows(fresh_stockade(patched(tmp_path, PRELUDE + NO_LIMITS + lower)))

    assert set(failed) == {"cpu limit", "pids limit", "disk limit", "memory limit"}


def test_gvisor_that_is_not_in_force_turns_its_row_red(fresh_stockade, tmp_path):
    source = "from stockade.drivers.local.runtimes import choice; choice.Runsc = choice.Runc"

    assert set(red_rows(fresh_stockade(patched(tmp_path, PRELUDE + source + QUICKLY)), "--runtime", "gvisor")) == {
        "kernel boundary"
    }


def test_a_missing_prerequisite_is_a_row_with_its_fix(fresh_stockade, tmp_path):
    (nft := tmp_path / "nft").write_text("#!/bin/sh\necho 'Error: Operation not supported' >&2; exit 1\n")
    nft.chmod(0o755)
    install = fresh_stockade(PATH=f"{tmp_path}:{os.environ['PATH']}")

    assert "modprobe" in red_rows(install)["prerequisites"]
    assert install.ok("sandbox", "list", "--json") == "[]\n"
    assert install("verify").stdout.startswith("FAIL  prerequisites")


def test_a_ceiling_that_stands_before_a_guarantee_is_no_failure(fresh_stockade, tmp_path):
    install = fresh_stockade(patched(tmp_path, PRELUDE + QUICKLY))
    (ceiling := tmp_path / "ceiling.yaml").write_text("rules: [{allow: api.example.com}]")
    install.ok("policy", "ceiling", ceiling)

    assert [row["guarantee"] for row in install.json("verify") if row["status"] != "pass"] == [
        "address guard",
        "credentials",
    ]
