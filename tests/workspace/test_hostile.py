"""An agent that works against the host side. Each attempt has honest work beside it, which comes back."""

import os

import pytest

from stockade.model import limits

HONEST = "\necho fine > honest"


@pytest.mark.slow
def test_a_sparse_terabyte_is_held_unread(project):
    project.run("truncate -s 1T sparse" + HONEST)

    assert (project.held(), list(project.files())) == ({"sparse": "it is larger than 1Gi"}, ["honest"])
    assert "no room" in project.command("apply", "sparse").stderr
    project.ok("discard")
    assert project.run("ls").stdout == "honest\n"


@pytest.mark.slow
@pytest.mark.not_on("gvisor", "rootless", reason="it takes long, and the host side is the same")
def test_a_flood_of_files_is_held_past_its_bound(project):
    count = int(os.environ.get("FLOOD_FILES", limits.NEW_FILES + 1000))
    flood = f"import os; os.mkdir('../f'); [os.mknod(f'../f/{{n}}') for n in range({count})]"
    project.sh("mkdir -p node_modules/x")

    project.run(f'(cd node_modules/x; python3 -c "{flood}"); mv node_modules/f flood' + HONEST, timeout=170)

    assert "more new files than" in project.held()["flood"]
    assert (os.listdir(project / "flood"), (project / "honest").exists()) == ([], True)


@pytest.mark.slow
def test_a_folder_of_absurd_depth_is_held_and_harms_no_later_sandbox(project):
    project.run("""python3 -c "import os\nfor _ in range(1500): os.mkdir('deep'); os.chdir('deep')" """ + HONEST)

    assert set(project.held().values()) == {f"it has paths of over {limits.PATH_BYTES} bytes"}
    assert project.run("cat honest").stdout == "fine\n"
    project.ok("undo", "--sandbox", project.stockade.json("workspace", "log", cwd=project.path)[1]["sandbox"])
    assert project.files() == {}


def test_what_the_agent_closes_is_not_taken_for_deleted_and_hides_nothing(project):
    project.sh("mkdir a; echo one > a/file; echo private > a/site.txt")

    project.run("echo x > a/.envrc; echo y > shut; chmod 0 shut a" + HONEST, "--hide", "a/site.txt")

    project.sh("chmod 755 a; test ! -e a/.envrc")
    assert project.run("cat a/* honest", "--hide", "a/site.txt").stdout == "one\nfine\n"


RACE = """
import ctypes, os, sys, time
exchange = lambda one, other: ctypes.CDLL(None).renameat2(-100, one.encode(), -100, other.encode(), 2)
outside, end = sys.argv[1], time.monotonic() + 3
os.mkdir("dir"); os.symlink(outside, "dir-twin"); os.symlink(f"{outside}/private", "file-twin"); os.mkfifo("pipe")
folder = os.open("dir", os.O_RDONLY)
open("file", "w").close()
while time.monotonic() < end:
    with open(os.open("planted", os.O_WRONLY | os.O_CREAT, 0o644, dir_fd=folder), "w") as file:
        file.write(str(time.time()))
    for one, other in (("dir", "dir-twin"), ("file", "file-twin"), ("file", "pipe"), ("dir", ".vscode")):
        if exchange(one, other):
            try:
                os.rename(one, "spare"), os.rename(other, one), os.rename("spare", other)
            except OSError:
                os.path.lexists("spare") and os.rename("spare", other)
        time.sleep(0.002)
"""


@pytest.mark.slow
def test_races_with_links_pipes_and_renames_reach_nothing_outside(project):
    project.sh("mkdir ../outside; echo private > ../outside/private")
    box = project.box()

    with box.popen("python3", "-c", RACE, project.base / "outside") as racing:
        while racing.poll() is None:
            project.sh("for each in dir dir-twin; do echo host > $each/from-host || true; done")
            assert [path for path in project.path.iterdir() if path.is_symlink() or path.name == ".vscode"] == []
        assert racing.wait() == 0, racing.stderr.read()

    assert box.ok("grep -rsD skip private . || true" + HONEST) == ""
    assert project.sh("grep -rsD skip private . || ls ../outside; cat honest") == "private\nfine\n"
    assert "\n+private" not in project.ok("diff")


def test_a_held_file_cannot_arrive_by_a_hard_link_or_a_renamed_folder(project):
    project.sh("mkdir -p .vscode settings; echo host > .vscode/tasks.json")

    project.run("ln .vscode/tasks.json alias; echo x | tee alias settings/x; mv settings .idea" + HONEST)

    assert sorted(project.held()) == [".idea/x", ".vscode/tasks.json"]
    assert project.sh("cat .vscode/tasks.json alias; stat -c %h alias") == "host\nx\n1\n"


def test_a_hard_link_on_the_host_does_not_carry_a_write_outside(project):
    project.sh("echo outside > ../file; ln ../file linked")

    project.run("echo agent > linked")

    assert project.sh("cat ../file linked") == "outside\nagent\n"


def test_a_nested_repository_runs_nothing_for_the_hosts_git(repository):
    evil = f"touch {repository.base}/ran"
    repository.run(
        f"git init -q sub; cd sub; git -c user.name=a -c user.email=a@example.com commit -qm a --allow-empty\n"
        f"git config filter.x.clean '{evil}'; echo '* filter=x' > .gitattributes; cd ..; git add sub\n"
        f"git commit -qm nested; git -C sub config core.fsmonitor '{evil}'; git config core.fsmonitor '{evil}'" + HONEST
    )

    repository.sh("git status; git diff; git -C sub status; git -C sub add .; test -e honest")

    assert not (repository.base / "ran").exists()
    assert sorted(repository.held()) == [".git/config", "sub/.git/config"]


def test_names_and_patches_stay_text_in_the_terminal(project):
    result = project.run(r"mkdir .husky; printf '\e]0;x\a\n' > $'.husky/\e[2J\n'")

    shown = result.stderr + project.ok("diff") + project.ok("log") + project.ok("apply") + project.ok("undo")

    assert ("\x1b" in shown, r"\x1b[2J" in shown) == (False, True)


def test_the_host_side_runs_no_program_on_the_copy(repository):
    """A pipe in the place of each of git's files would stop any reader that opens it plainly."""
    pipes = "for each in HEAD config index packed-refs objects/info/alternates refs/heads/main shallow commondir"
    box = repository.box()

    box.ok(f"{pipes}; do rm -f .git/$each; mkfifo .git/$each; done" + HONEST)

    assert repository.sh("git log --format=%s; git status --short") == "first\n?? honest\n"
