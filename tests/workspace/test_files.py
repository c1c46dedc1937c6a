"""Ordinary changes cross both ways, and an edit on the host is never overwritten."""

import os
import stat

import pytest

from lab.waiting import eventually
from stockade.model import limits


def test_what_a_command_writes_is_on_the_host_when_it_ends(project):
    project.sh("mkdir old kept; echo 1 > old/file; echo 2 > edited; echo 3 > swapped; echo 4 > kept/file")

    result = project.run(
        "pwd; mkdir -p new/deep; echo x > new/deep/file; echo more >> /workspace/edited; rm -r old; chmod 755 edited\n"
        "rm swapped; mkdir swapped; echo y > swapped/file; rm -r kept; echo z > kept; ln -s new/deep link; mkfifo pipe"
    )

    assert result.stdout == f"{project.path}\n"
    assert result.stderr == "stockade: workspace: 5 files written back; deleted: kept/file, old/file, swapped\n"
    assert {path: content for path, (_, content) in project.files().items()} == {
        **dict.fromkeys(("new", "new/deep", "swapped")),
        "new/deep/file": b"x\n",
        "edited": b"2\nmore\n",
        "swapped/file": b"y\n",
        "kept": b"z\n",
        "link": "new/deep",
    }
    found = (project / "edited").stat()
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (*project.owner, 0o755)


def test_a_run_that_changes_nothing_says_nothing(repository):
    before = repository.files(), repository.git_state()

    assert repository.run("cat src/a.txt; git status --short").stderr == ""
    assert (repository.files(), repository.git_state()) == before


def test_a_command_starts_with_the_hosts_latest(project):
    project.sh("mkdir a b; echo 1 > a/file; echo 1 > b/file")
    box = project.box()

    project.sh("echo 2 > a/file.tmp; mv a/file.tmp a/file; mv b c; ln -s a d")

    assert box.ok("cat a/file c/file d/file; ls") == "2\n1\n2\na\nc\nd\n"


def test_changes_cross_while_a_command_runs(project):
    with project.box().popen("sh", "-c", "echo 1 > ping; until [ -s pong ]; do sleep 0.05; done; cat pong") as command:
        eventually((project / "ping").exists)
        project.sh("echo 2 > pong")
        assert command.communicate(timeout=30)[0] == "2\n"


def test_a_later_sandbox_begins_from_the_hosts_state(project):
    project.sh("echo 1 > file; echo 1 > gone; mkdir folder")
    project.run("echo 2 > file; echo x > .envrc; mkfifo pipe; rmdir folder; git init -q folder", "--review")
    project.ok("discard")
    project.run("echo 2 > file; echo x > .envrc; mkfifo pipe", "--review")
    project.sh("rm gone; echo new > new")

    assert project.run("ls -A; cat file").stdout == "file\nfolder\nnew\n1\n"


def test_a_file_that_the_host_changed_too_is_held_and_the_hosts_stays(project):
    project.sh("echo 1 > file")
    box = project.box("--review")
    box.ok("echo agent > file")
    project.sh("echo user > file")

    assert project.held() == {"file": "the host changed it too"}
    assert (project.command("apply").returncode, (project / "file").read_text()) == (1, "user\n")
    assert box.ok("cat file") == "agent\n"
    project.ok("apply", "file")
    assert (project / "file").read_text() == "agent\n"
    project.ok("undo")
    assert (project / "file").read_text() == box.ok("cat file") == "user\n"


def test_no_save_is_lost_while_both_sides_write_one_file(project):
    project.sh("echo start > file")
    with project.box().popen("sh", "-c", "until [ -e stop ]; do echo agent > file; sleep 0.03; done") as agent:
        eventually(lambda: (project / "file").read_text() == "agent\n")
        for number in range(20):
            project.sh(f"echo {number} > .file.swp; mv .file.swp file; sleep 0.07")
            assert (project / "file").read_text() == f"{number}\n" or project.held() == {}
        project.sh("touch stop")
        agent.communicate(timeout=30)

    assert (project / "file").read_text() == "19\n"


def test_a_file_that_is_emptied_as_a_save_begins_does_not_cross_at_once(project):
    project.sh("echo start > file")
    with project.box().popen("sh", "-c", ": > file; until [ -e stop ]; do sleep 0.1; done") as agent:
        eventually(lambda: (project / "file").read_text() == "")
        found = (project / "file").stat()
        project.sh("touch stop")
        agent.communicate(timeout=30)

    emptied_inside, emptied_on_host = found.st_mtime, found.st_ctime
    assert emptied_on_host - emptied_inside > 0.4


def test_a_file_that_a_host_program_is_writing_is_not_replaced(project):
    project.sh("echo 1 > log")
    box = project.box()
    with (project / "log").open("a"):
        box.ok("echo 2 > log")
        assert project.held() == {"log": "a program on the host has it open for writing"}

    box.ok("true")
    assert (project / "log").read_text() == "2\n"


def test_names_that_are_no_utf_8_or_differ_only_in_case(project):
    project.sh(r"echo 1 > $'caf\xe9'; echo 2 > Readme")

    project.run(r"cat $'caf\xe9' > $'new\xff\n'; echo 3 > README; mkdir .vscode; echo 4 > $'.vscode/\xe9\e[2J'")

    assert sorted(os.listdir(os.fsencode(project.path))) == [b"README", b"Readme", b"caf\xe9", b"new\xff\n"]
    assert list(project.held()) == [r".vscode/\xe9\x1b[2J"]
    project.ok("apply", os.fsdecode(b".vscode/\xe9\x1b[2J"))
    assert os.listdir(os.fsencode(project / ".vscode")) == [b"\xe9\x1b[2J"]


@pytest.mark.not_on("rootless", reason="its user has one group")
def test_a_set_gid_folder_passes_its_group_on(project):
    project.sh("mkdir shared; echo 1 > shared/old")
    for each in (project / "shared", project / "shared/old"):
        os.chown(each, -1, 777)
    (project / "shared").chmod(0o2775)

    project.run("cd shared; echo 2 > old; mkdir inner; echo 3 > inner/new")

    assert {each.stat().st_gid for each in (project / "shared").rglob("*")} == {777}
    assert [stat.S_IMODE((project / each).stat().st_mode) for each in ("shared", "shared/inner")] == [0o2775, 0o2755]


def test_ordinary_work_succeeds_in_a_set_gid_workspace_with_a_shared_repository(project):
    project.sh("chmod 2775 .; git init -q --shared; mkdir -p src node_modules/a/b; echo 1 > src/f")
    project.sh(f"cd node_modules/a; seq {limits.LENT_FILES} | xargs touch")

    project.run("""
        mkdir -m 750 made node_modules/a/made; chmod 755 . src node_modules/a/b; cp -a src node_modules/a/b made
        git add src; git -c user.name=Agent commit -qm first
    """)

    assert (project / "made/src/f").read_text() == "1\n"
    assert project.sh("git log --format=%s; git config core.sharedRepository").split() == ["first", "1"]


def test_a_set_id_file_loses_its_bit_when_it_is_changed(project):
    project.sh("echo 1 > program; chmod 4755 program")

    project.run("echo 2 >> program")

    assert stat.S_IMODE((project / "program").stat().st_mode) == 0o755


def test_dependencies_stay_in_the_sandbox_and_are_there_next_time(project):
    project.sh("mkdir -p node_modules/theirs; echo host > node_modules/theirs/index.js; echo 'x = 1' > module.py")

    project.run(
        "mkdir node_modules/new; cp node_modules/theirs/index.js node_modules/new\n"
        "echo planted > node_modules/theirs/index.js\n"
        "python3 -m venv --without-pip tools; python3 -c 'import module'"
    )

    assert sorted(project.files()) == [
        "module.py",
        "node_modules",
        "node_modules/theirs",
        "node_modules/theirs/index.js",
    ]
    assert ((project / "node_modules/theirs/index.js").read_text(), project.held()) == ("host\n", {})
    assert project.run("cat node_modules/new/index.js; tools/bin/python -c 'print(1)'").stdout == "host\n1\n"
    project.ok("apply", "tools")
    assert project.sh("tools/bin/python -c 'import sys; print(sys.prefix)'") == f"{project / 'tools'}\n"


def test_the_hosts_dependencies_come_back_after_a_sandbox_removed_them(project):
    project.sh("mkdir -p node_modules/a; echo 1 > node_modules/a/index.js")
    project.run("rm -r node_modules")

    assert project.run("cat node_modules/a/index.js").stdout == "1\n"


def test_a_stopped_sandbox_goes_on_with_its_copy(project):
    box = project.box("--review")
    box.ok("echo 1 > draft")
    project.stockade.ok("sandbox", "stop", box.name)
    project.sh("echo 2 > news")
    project.stockade.ok("sandbox", "start", box.name)

    assert (box.ok("cat draft news"), list(project.held())) == ("1\n2\n", ["draft"])


def test_what_is_copied_in_is_written_back(project, tmp_path):
    (tmp_path / "note").write_text("hello")

    project.stockade.ok("sandbox", "cp", tmp_path / "note", f"{project.box().name}:/workspace/note")

    assert (project / "note").read_text() == "hello"
