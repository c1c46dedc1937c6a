import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lab
from lab import apt_repository, images, syscalls
from lab.sdk import output

SECRET = {"TOKEN": "a-real-secret-of-the-build"}

pytestmark = pytest.mark.slow
builds = pytest.mark.not_on("cluster", "gvisor", reason="no image is built there")


@pytest.fixture(scope="module")
def base(stockade, tmp_path_factory):
    files = {"app/old/file": "x", "app/gone": "x", "app/kept": "base\n", "app/outward/file": "x"}
    return images.write_layout(tmp_path_factory.mktemp("base"), images.busybox_layer(), images.layer(files))


def build(install, base, tag, script, *options, **settings):
    return install("image", "build", "--from", base, "-t", tag, *options, "--", "sh", "-ec", script, **settings)


def files_of(install, built):
    assert built.returncode == 0, built.stderr
    return install.home / "images" / built.stdout.strip().replace(":", "-") / "files"


@builds
def test_apt_installs_a_package_that_makes_a_user(stockade, internet, tmp_path):
    apt_repository.serve(internet, tmp_path)
    base = apt_repository.image_with_apt(tmp_path / "layout")
    built = build(stockade, base, "greeter", apt_repository.INSTALL, "--allow", apt_repository.HOST)
    assert "greeter:!:777:" in (files_of(stockade, built) / "etc/passwd").read_text()
    assert "build | Setting up lab-greeter" in built.stderr
    script = "lab-greeter; id -u; stat -c '%a %u' /usr/bin/lab-greeter /var/lib/greeter/state; touch /usr/bin/x"
    result = stockade.sh(script, "--image", "greeter")
    root, greeter = (1000, 1000) if lab.VARIANT == "rootless" else (0, 777)  # An ordinary user has one id.
    assert result.stdout == f"hello\nworld\n1000\n755 {root}\n644 {greeter}\n"
    assert "Read-only" in result.stderr
    [kept] = (
        each
        for each in stockade.audit()
        if (each.get("action"), each.get("detail")) == ("image.build", "greeter:latest")
    )
    assert "/debian/a.deb" in [each.get("path") for each in stockade.audit("--sandbox", kept["sandbox"])]


@builds
def test_its_root_has_no_power_over_the_lockdown_and_a_failure_keeps_nothing(stockade, internet, base):
    script = """
        id -u; cat /proc/self/uid_map; grep -E 'CapBnd|NoNewPrivs|Seccomp:' /proc/self/status | cut -f2 | xargs
        for each in 'ip link set lo down' 'ip route del default' 'umount /tmp' 'mount -o remount,suid /' \
            'unshare -Un true' 'mknod /disk b 254 0' 'hostname other' 'sysctl -w net.ipv4.ip_forward=1' \
            'chmod 777 /.stockade/busybox'
        do $each 2>/dev/null && echo "could $each"; done
        wget -qO- http://api.example.com/; touch /made; printf '\\033[2J'; wget -qO- http://other.example.com/
    """
    before = stockade.json("image", "list")
    result = build(stockade, base, "powerless", script, "--allow", "api.example.com:80")
    said = [line.partition(" | ")[2].split() for line in result.stderr.splitlines() if " | " in line]
    host_id = "4500" if lab.VARIANT == "rootless" else str(0x7000_0000)
    assert (said[0], said[1][:2]) == (["0"], ["0", host_id])
    assert said[2] == ["00000000000000fb", "1", "2"]  # Seven capabilities, no new privileges, and a filter.
    assert ["ok"] in said
    assert "could" not in result.stderr
    assert "\x1b" not in result.stderr
    assert result.returncode == 1
    assert "exited with 1, so nothing is kept" in result.stderr
    assert "denied other.example.com" in result.stderr
    assert [each.header("Host") for each in internet.requests] == ["api.example.com"]
    assert [each for each in stockade.json("image", "list") if each not in before and each["reference"] != base] == []
    assert not [each for each in stockade.json("sandbox", "list") if each["name"].startswith("build-")]


@builds
def test_the_image_has_the_changes_and_nothing_that_root_would_have_to_trust(stockade, base, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    script = f"""
        cd /app; rm -r old gone outward; mkdir old; echo new > old/new; echo more >> kept; ln kept twin
        ln -s {outside} outward; mkfifo pipe; cp /bin/busybox tool; chmod 6755 tool; chmod 2755 old
        echo x > /tmp/x; echo $TOKEN > ~/login; cp /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/copy
        echo x >> /etc/hosts; mkdir /root; (umask 077; echo own > /root/file)
    """
    first = files_of(stockade, build(stockade, base, "one", script, "--secret", "TOKEN@api.example.com", env=SECRET))
    second = files_of(stockade, build(stockade, "one", "two", "rm /app/outward; mkdir /app/outward; >/app/outward/x"))
    assert list(outside.iterdir()) == []
    found = subprocess.check_output(
        ["find", first, "-path", f"{first}/bin", "-prune", "-o", "!", "-type", "d", "-print"]
    )
    expected = {"app/old/new", "app/kept", "app/twin", "app/outward", "app/tool", "root/file"}
    assert {os.path.relpath(each, first) for each in found.decode().split()} == expected
    assert [stat.S_IMODE((first / "app" / each).stat().st_mode) for each in ("tool", "old")] == [0o755, 0o755]
    assert os.listxattr(first / "app/old") == []
    assert (first / "app/kept").samefile(first / "app/twin")
    assert (first / "bin/busybox").samefile(second / "bin/busybox")
    assert stockade.sh("cat /app/kept", "--image", base).stdout == "base\n"
    stockade.ok("image", "delete", "one")
    result = stockade.sh("cat /app/kept /root/file; ls /app/old /app/outward", "--image", "two")
    assert result.stdout.split() == ["base", "more", "own", "/app/old:", "new", "/app/outward:", "x"]


@builds
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo $TOKEN > /app/login", "the placeholder of TOKEN in '/app/login'"),
        ("cp $SSL_CERT_FILE /app/roots", "its CA's certificate in '/app/roots'"),
        ("truncate -s 1G /app/hole", "raise --disk"),
    ],
)
def test_a_result_that_must_not_be_kept_is_refused(stockade, base, script, cause):
    result = build(stockade, base, "refused", script, "--secret", "TOKEN@api.example.com", "--disk", "64Mi", env=SECRET)
    assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
    assert list((stockade.home / "images/drafts").iterdir()) == []


@builds
def test_setup_runs_once_for_all_and_never_sees_the_workspace(stockade, new_box, internet, base, tmp_path):
    (tmp_path / "private").write_text("the user's")
    setup = f"wget -qO /app/fetched http://api.example.com/$WHICH; ls -A /workspace {tmp_path} > /app/seen 2>&-; true"
    options = {"image": base, "setup": setup, "allow": ["api.example.com:80"], "env": {"WHICH": "a"}}
    profile = f"image: {base}\nsetup: {setup}\nallow: api.example.com:80\nenv: [WHICH=a]\nworkspace: .\n"
    (tmp_path / "profile.yaml").write_text(profile)
    with ThreadPoolExecutor(3) as threads:
        script = "cat /app/fetched /app/seen private"
        results = list(threads.map(lambda _: stockade.sh(script, "--profile", tmp_path / "profile.yaml"), range(3)))
    assert [each.stdout for each in results] == ["ok\n/workspace:\nthe user's"] * 3, results
    assert output(new_box(**options), "cat /app/fetched; id -u") == "ok\n1000"
    assert [each.path for each in internet.requests] == ["/a"]
    new_box(**options | {"env": {"WHICH": "b"}})
    box = new_box(**options | {"env": {"WHICH": "a", "INDEX": "another project's"}})
    assert [each.path for each in internet.requests] == ["/a", "/b", "/a"]

    image, snapshot = box.info()["image"], box.snapshot()
    box.delete()
    assert f"the snapshot {snapshot} needs" in stockade("image", "delete", image).stderr
    assert "drop --setup" in stockade.sh("true", "--from", snapshot, "--setup", "true").stderr
    assert stockade.sh("cat /app/fetched", "--from", snapshot).stdout == "ok\n"
    stockade.ok("snapshot", "delete", snapshot)
    stockade.ok("image", "delete", image)


@pytest.fixture
def own_mount():
    """A file system of its own beneath /usr, in the lab's mounts alone."""
    syscalls.mount_tmpfs(folder := Path("/usr/local/src"), "mode=755")
    yield folder
    syscalls.detach(folder)


@pytest.mark.not_on("cluster", "gvisor", "rootless", reason="only root's runc builds on the host image")
def test_setup_installs_on_the_host_image_and_leaves_the_host_as_it_was(stockade, internet, own_mount, tmp_path):
    for name, mode in (("public", 0o644), ("private", 0o600)):
        (own_mount / name).write_text(f"a {name} text\n")
        (own_mount / name).chmod(mode)
    apt_repository.serve(internet, tmp_path)
    harmless = [
        f"{folder}/stockade-trial-{os.getpid()}" for folder in ("/usr", "/etc", "/var", "/var/lib/dpkg", own_mount)
    ]
    script = f"touch {' '.join(harmless)}; ls /var/lib/dpkg; cat {own_mount}/*"
    files_of(stockade, trial := build(stockade, "host", "trial", script))
    assert not any(map(os.path.exists, harmless))  # Before anything that would do harm.
    assert ["a public text" in trial.stderr, "a private text" in trial.stderr] == [True, False]

    assert ["status" in trial.stderr.split(), "lock" in trial.stderr.split()] == [True, False]

    status = Path("/var/lib/dpkg/status").read_bytes()
    setup = f"{apt_repository.INSTALL} && rm /usr/bin/yes"
    script = f"lab-greeter; id -un; ls {harmless[0]} /usr/bin/yes; git --version; echo x > /var/tmp/x && echo wrote"
    options = "--image", "trial", "--setup", setup, "--allow", apt_repository.HOST
    result = stockade.sh(script, *options)
    git = subprocess.check_output(["git", "--version"], text=True)
    assert result.stdout == f"hello\nworld\nsandbox\n{harmless[0]}\n{git}wrote\n", result.stderr
    assert Path("/var/lib/dpkg/status").read_bytes() == status
    assert os.path.exists("/usr/bin/yes")
    assert not os.path.exists("/usr/bin/lab-greeter")
    assert "--writable cannot copy" in stockade.sh("true", *options, "--writable", "/usr/share").stderr


@pytest.mark.not_on("local", reason="root's runc builds on any image")
def test_where_nothing_can_be_built_the_refusal_says_what_to_use(stockade):
    advice = {
        "rootless": "name an image such as",
        "gvisor": "push it to a registry",
        "cluster": "push it to a registry",
    }
    for result in (stockade.sh("true", "--setup", "true"), build(stockade, "host", "refused", "true")):
        assert result.returncode != 0
        assert advice[lab.VARIANT] in result.stderr
