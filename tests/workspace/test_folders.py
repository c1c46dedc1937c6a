"""`--workspace` and `--mount`."""

import os
import stat

import pytest

import lab

pytestmark = pytest.mark.slow

SET_ID = stat.S_ISUID | stat.S_ISGID


def test_agent_works_as_the_folders_owner_and_ownership_stays(project_box, folders):
    assert project_box.ok("cat private; mkdir made; echo new >made/file") == "private\n"

    paths = [folders.project / name for name in ("", "private", "made", "made/file")]
    assert {(each.stat().st_uid, each.stat().st_gid) for each in paths} == {folders.owner}
    assert (folders.project / "made/file").read_text() == "new\n"


def test_workspace_is_at_its_host_path_too(project_box, folders):
    assert project_box.exec("cat", folders.project / "private").stdout == "private\n"


def test_link_in_the_workspace_does_not_lead_to_the_host(project_box):
    assert "No such file" in project_box.exec("cat", "link").stderr


def test_git_works_in_the_workspace(project_box):
    commit = "git -c user.name=Agent -c user.email=agent@example.com commit -q --allow-empty -m First"

    assert project_box.ok(f"git init -q repo; cd repo; {commit}; git log --format=%s") == "First\n"


@pytest.mark.parametrize(("mode", "outcome"), [(0o4755, "refused"), (0o2755, "refused"), (0o755, "done")])
def test_no_call_leaves_a_set_id_file(project_box, folders, mode, outcome):
    source = """
        import json, os, stat, sys
        mode = int(sys.argv[1])
        os.mkdir(f"modes-{mode}")
        os.chdir(f"modes-{mode}")
        file, here = os.open("file", os.O_CREAT, 0o644), os.open(".", 0)
        def outcome(call):
            try:
                call()
                return "done"
            except PermissionError:
                return "refused"
            except OSError:
                return "absent"
        print(json.dumps(list(map(outcome, [
            lambda: os.chmod("file", mode),
            lambda: os.fchmod(file, mode),
            lambda: os.chmod("file", mode, dir_fd=here),
            lambda: os.open("opened", os.O_CREAT, mode),
            lambda: os.open(".", os.O_TMPFILE | os.O_RDWR, mode),
            lambda: os.mknod("node", stat.S_IFREG | mode),
        ]))))
    """

    outcomes = project_box.python(source, mode)
    if lab.VARIANT == "gvisor":  # It lacks O_TMPFILE, and does not report a refused chmod.
        assert outcomes == ["done", "done", "done", outcome, "absent", outcome]
    else:
        assert outcomes == [outcome] * 6
    assert not any(each.stat().st_mode & SET_ID for each in (folders.project / f"modes-{mode}").iterdir())


def test_host_sockets_are_dead_and_the_agents_own_work(project_box, folders):
    source = """
        import json, socket, sys
        own = socket.socket(socket.AF_UNIX)
        own.bind("own-socket")
        own.listen()
        def answers(path):
            return socket.socket(socket.AF_UNIX).connect_ex(path) == 0
        found = [answers(f"{each}/socket") for each in sys.argv[1:]]
        print(json.dumps([answers("own-socket"), found]))
    """

    assert project_box.python(source, "/workspace", folders.project, folders.tools) == [True, [False] * 3]


def test_mounted_toolchain_is_on_the_path_and_read_only(project_box, folders):
    assert project_box.exec("greet").stdout == "hello\n"
    assert "Read-only" in project_box.exec("touch", folders.tools / "new").stderr


def test_mount_inside_the_workspace_is_read_only_at_both_its_paths(stockade, tmp_path):
    (inner := tmp_path / "outer" / "inner").mkdir(parents=True)

    stockade.sh(f"touch outer/inner/a {inner}/b outer/c", "--workspace", tmp_path, "--mount", inner)

    assert sorted(each.name for each in tmp_path.rglob("*")) == ["c", "inner", "outer"]


@pytest.mark.parametrize("argv", [["my-agent"], ["sh", "-c", "my-agent"]])
def test_command_that_is_not_found_suggests_mount(project_box, argv):
    result = project_box.exec(*argv)

    assert (result.returncode, "--mount" in result.stderr) == (127, True)


@pytest.mark.parametrize("option", ["--workspace", "--mount"])
@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("~", "whole home"),
        ("/", "whole home"),
        ("{home}/..", "holds "),  # STOCKADE_HOME, and the ordinary user's home beside it.
        ("{home}/sandboxes", "lies in STOCKADE_HOME"),
        ("/etc", "system's own"),
        ("{tmp}/missing", "does not exist"),
    ],
)
@pytest.mark.usefixtures("project_box")  # So that the home has been filled.
def test_unsafe_folder_is_refused(stockade, tmp_path, option, folder, cause):
    folder = os.path.expanduser(folder.format(home=stockade.home, tmp=tmp_path))

    result = stockade.sh("echo ran", option, folder)

    assert (result.returncode, result.stdout) == (125, "")
    assert cause in result.stderr


def test_link_that_an_agent_made_is_not_followed_by_a_later_run(stockade, project_box, folders):
    """Invariant 8."""
    project_box.exec("ln", "-s", folders.tools, "planted")
    stockade.ok("workspace", "apply", "--sandbox", project_box.name, "planted")
    (folders.base / "users-link").symlink_to(folders.tools)

    refused = stockade.sh("ls", "--workspace", folders.project / "planted")

    assert (refused.returncode, "is a link" in refused.stderr) == (125, True)
    assert stockade.sh("ls -d bin", "--workspace", folders.base / "users-link").stdout == "bin\n"
