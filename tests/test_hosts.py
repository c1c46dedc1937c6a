"""Machines that differ from the lab's. Each is simulated by the one thing in which it differs."""

import platform
import re
import shutil

import pytest

from lab.main_job import MainJob
from lab.patching import patched
from stockade.drivers.local import harness, programs
from stockade.install import packages, upstream
from stockade.model.errors import InvalidInput, SandboxFailed
from stockade.model.spec import FILE_TOOLS


@pytest.mark.parametrize(
    ("release", "advice"),
    [
        ({"ID": "debian"}, "run: apt-get install nftables iproute2 busybox-static umoci"),
        ({"ID": "pop", "ID_LIKE": "ubuntu debian"}, "run: apt-get install nftables iproute2 busybox-static umoci"),
        ({"ID": "fedora"}, "get umoci from the makers' own releases, and run: dnf install nftables iproute busybox"),
        ({"ID": "manjaro", "ID_LIKE": "arch"}, "run: pacman -S nftables iproute2 busybox umoci"),
        ({"ID": "opensuse-leap", "ID_LIKE": "suse"}, "run: zypper install nftables iproute2 busybox-static umoci"),
        ({"ID": "other"}, "install these packages: nftables iproute2 busybox umoci"),
    ],
)
def test_the_install_command_is_the_distributions_own(monkeypatch, release, advice):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)

    assert packages.how_to_install(["nft", "ip", "busybox", "umoci"]) == advice


def test_the_public_roots_are_found_where_fedora_keeps_them(monkeypatch, tmp_path):
    expected = upstream.trusted_roots({})
    monkeypatch.setattr(upstream, "_SYSTEM_BUNDLES", [f"{tmp_path}{each}" for each in upstream._SYSTEM_BUNDLES])
    with pytest.raises(InvalidInput, match=r"no public roots.*install ca-certificates"):
        upstream.trusted_roots({})

    (bundle := tmp_path / "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem").parent.mkdir(parents=True)
    bundle.write_text(f"# A comment, as that file has\n{expected}")

    assert upstream.trusted_roots({}) == expected


def test_a_dynamic_busybox_serves_the_host_image_alone(monkeypatch, tmp_path):
    static = programs.path_of("busybox")
    shutil.copy(programs.path_of("catatonit"), tmp_path / "catatonit")
    shutil.copy("/bin/true", tmp_path / "busybox")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "_SYSTEM_FOLDERS", str(tmp_path))

    assert harness.static_programs(has_host_libraries=True)[FILE_TOOLS] == f"{tmp_path}/busybox"
    assert FILE_TOOLS not in harness.static_programs(has_host_libraries=False)
    with pytest.raises(SandboxFailed, match=r"lacks a static busybox.*busybox-static"):
        programs.require(["busybox"])
    shutil.copy(static, tmp_path / "busybox-static")
    assert harness.static_programs(has_host_libraries=False)[FILE_TOOLS] == f"{tmp_path}/busybox-static"


@pytest.mark.slow
def test_the_main_job_runs_on_a_python_built_as_condas_is(fresh_stockade, internet, tmp_path):
    lacking = "import os, signal; del os.memfd_create, os.pidfd_open, os.P_PIDFD, signal.pidfd_send_signal"
    (workspace := tmp_path / "workspace").mkdir()

    job = MainJob(internet, fresh_stockade(patched(tmp_path / "patch", lacking, ("",))), workspace)

    assert [promise for promise, kept in job.promises().items() if not kept] == [], job.results


@pytest.mark.slow
def test_root_in_a_container_that_is_not_privileged_is_told_the_options(fresh_stockade, tmp_path):
    """As by default in Docker, the server lacks CAP_SYS_ADMIN and CAP_NET_ADMIN."""
    install = fresh_stockade(patched(tmp_path, "from stockade.linux import containers; containers._MARKS = ('/',)"))
    command, install.program = install.program, "setpriv"
    result = install("--bounding-set=-sys_admin,-net_admin", command, "run", "--rm", "--", "true")
    install.program = command

    assert re.search("Operation not permitted.*--privileged --cgroupns=host", result.stderr), result.stderr
    install.ok("server", "stop")
    assert install.sh("echo ran").stdout == "ran\n"
