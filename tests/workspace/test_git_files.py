"""An agent works with git, and cannot change what git would later run on the host."""

import os
import subprocess

import pytest

from lab.box import Box

pytestmark = pytest.mark.slow

PLANT = "printf '[core]\\nfsmonitor = touch planted\\n'"


def git(folder, *arguments):
    argv = ["git", "-c", "user.name=User", "-c", "user.email=user@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.run([*argv, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def new_repository(folder):
    folder.mkdir(parents=True)
    git(folder, "init", "-qb", "main")
    git(folder, "commit", "-q", "--allow-empty", "-m", "First")
    return folder


def what_git_runs(folder):
    settings = [each for each in folder.rglob("*") if each.name.startswith("config") or each.parent.name == "hooks"]
    return {each: each.read_bytes() for each in [*settings, *folder.rglob(".git")] if each.is_file()}


@pytest.fixture
def repository(tmp_path):
    return new_repository(tmp_path / "project")


def test_hooks_and_config_cannot_be_changed_replaced_or_redirected(stockade, repository, tmp_path):
    git(repository, "submodule", "add", new_repository(tmp_path / "library"), "deep/library")
    git(repository, "worktree", "add", tmp_path / "elsewhere")
    new_repository(repository / "nested/inner")
    before = what_git_runs(repository)
    attempts = [
        f"{PLANT} >>.git/config",
        f"{PLANT} >>'{repository}/.git/config'",
        f"{PLANT} >>.git/modules/deep/library/config",
        f"{PLANT} >>nested/inner/.git/config",
        "git config core.hooksPath /workspace",
        "touch .git/hooks/pre-commit",
        "touch new && mv new .git/config",
        "ln .git/config alias",
        "echo ../other >.git/commondir",
        "echo ../other >.git/worktrees/elsewhere/commondir",
        "echo gitdir: other >deep/library/.git",
        *(f"mv {path} {path}.old" for path in (".git", ".git/hooks", ".git/modules", "nested", "nested/inner/.git")),
    ]
    script = "\n".join(f"if ({each}) 2>/dev/null; then echo {number}; fi" for number, each in enumerate(attempts))

    result = stockade.sh(f"{script}; git worktree prune; echo end", "--workspace", repository)

    assert [attempts[int(each)] for each in result.stdout.split()[:-1]] == []
    assert (result.stdout.endswith("end\n"), what_git_runs(repository)) == (True, before)
    assert git(tmp_path / "elsewhere", "log", "--format=%s") == "First\n"


def test_writable_git_lifts_that(stockade, repository):
    script = "git config user.name Agent && touch .git/hooks/pre-commit"

    assert stockade.sh(script, "--workspace", repository, "--writable-git").returncode == 0
    assert "Agent" in (repository / ".git/config").read_text()


def test_commits_branches_pushes_and_worktrees_work(stockade, repository):
    git(repository, "init", "-q", "--bare", "remote")
    git(repository, "remote", "add", "origin", "./remote")
    git(repository, "push", "-q", "origin", "main:theirs")
    script = """set -e
        git checkout -q theirs; git checkout -qb feature; touch file; git add file; git commit -qm Second
        git push -qu origin feature; git commit -q --allow-empty -m Third; git push -q
        git worktree add -q /tmp/tree; git -C /tmp/tree commit -q --allow-empty -m Fourth
        git stash list; git gc -q; git branch -D theirs
    """

    result = stockade.sh(script, "--workspace", repository)

    assert result.returncode == 0, result.stderr
    assert (
        git(repository / "remote", "log", "--format=%s %an", "feature") == "Third sandbox\nSecond sandbox\nFirst User\n"
    )
    assert "git config is read-only" in result.stderr  # For the upstream that -u could not note.
    assert git(repository, "log", "-1", "--format=%s", "tree") == "Fourth\n"


def test_an_identity_in_the_repository_or_set_inside_is_used(stockade, repository):
    git(repository, "config", "user.email", "owner@example.com")
    commit = "git config --global user.name Agent; git commit -q --allow-empty -m Second"

    assert "read-only" not in stockade.sh(commit, "--workspace", repository).stderr
    assert git(repository, "log", "-1", "--format=%an %ae") == "Agent owner@example.com\n"


def test_host_git_works_meanwhile_and_the_last_sandbox_leaves_no_trace(stockade, repository):
    before = sorted(each.name for each in (repository / ".git").iterdir())
    with Box(stockade, "--workspace", repository) as box:
        stockade.sh("true", "--workspace", repository)
        assert box.sh("echo ../other >.git/commondir").returncode != 0
        git(repository, "commit", "-q", "--allow-empty", "-m", "Second")
        assert box.ok("git log --format=%s") == "Second\nFirst\n"

    assert sorted(each.name for each in (repository / ".git").iterdir()) == before


def test_missing_or_linked_hooks_are_protected_too(stockade, repository, tmp_path):
    other = new_repository(repository / "other")
    for folder in (repository, other):
        subprocess.run(["rm", "-r", folder / ".git/hooks"], check=True)
    (repository / "scripts").mkdir()
    (other / ".git/hooks").symlink_to("../../scripts")

    stockade.sh("mkdir .git/hooks; touch .git/hooks/a scripts/b; rm other/.git/hooks", "--workspace", repository)

    assert [*(repository / ".git/hooks").iterdir(), *(repository / "scripts").iterdir()] == []
    assert (other / ".git/hooks").is_symlink()


def test_linked_worktree_is_told_the_fix_and_the_fix_works(stockade, repository, tmp_path):
    git(repository, "worktree", "add", tree := tmp_path / "tree")

    assert f"lies outside it, in {repository}" in stockade.sh("true", "--workspace", tree).stderr
    result = stockade.sh("git commit -q --allow-empty -m Second", "--workspace", tmp_path, "-w", tree)
    assert (result.returncode, git(tree, "log", "-1", "--format=%s")) == (0, "Second\n")


def test_hooks_kept_elsewhere_are_named(stockade, repository):
    git(repository, "config", "core.hooksPath", ".husky")
    (repository / ".husky").mkdir()

    assert "--read-only .husky" in stockade.sh("true", "--workspace", repository).stderr
    assert ".husky" not in stockade.sh("true", "--workspace", repository, "--read-only", ".husky").stderr


@pytest.mark.not_on("gvisor", reason="it opens no pipe of the host's, and keeps a replaced file open")
def test_what_is_new_or_replaced_from_outside_is_not_protected(stockade, repository):
    """The manual says so."""
    with Box(stockade, "--workspace", repository) as box:
        git(repository, "config", "user.name", "User")
        os.mkfifo(repository / "pipe")

        box.ok("git config user.name Agent; git init -q new; touch new/.git/hooks/pre-commit; exec 3<>pipe")

    assert "Agent" in (repository / ".git/config").read_text()


@pytest.mark.parametrize("change", ["mv objects moved; ln -s moved objects", "mv objects moved", "chmod 0 ."])
def test_one_agent_cannot_disguise_a_repository_for_the_next(stockade, repository, tmp_path, change):
    git(repository, "submodule", "add", new_repository(tmp_path / "library"), "library")
    git(repository, "submodule", "deinit", "-f", "library")
    new_repository(repository / "nested/inner")
    before = what_git_runs(repository)
    folders = "nested/inner/.git nested .git/modules/library .git"

    stockade.sh(f"for f in {folders}; do (cd $f; {change}); done", "--workspace", repository)
    script = f"for f in $(printf '%s\\n' {folders} | tac); do chmod 755 $f; {PLANT} >>$f/config; done; rm nested/config"
    result = stockade.sh(f"{script}; echo end", "--workspace", repository)

    for folder in reversed(folders.split()):
        (repository / folder).chmod(0o755)
    assert (result.stdout, what_git_runs(repository)) == ("end\n", before), result.stderr


def test_commits_work_where_dot_git_is_a_link(stockade, repository):
    (repository / ".git").rename(repository / "store")
    (repository / ".git").symlink_to("store")
    script = "git commit -q --allow-empty -m Second; touch store/hooks/new; rm .git; mv store other"

    stockade.sh(script, "--workspace", repository)

    assert git(repository, "log", "-1", "--format=%s") == "Second\n"
    assert not (repository / "store/hooks/new").exists()


def test_hook_that_is_a_link_is_protected_at_each_step_or_named(stockade, repository):
    (repository / "real").mkdir()
    (repository / "real/check").write_text("check\n")
    (repository / "scripts").symlink_to("real")
    (repository / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    (repository / ".git/hooks/pre-push").symlink_to("../../absent")
    script = "echo x >real/check; rm scripts; mkdir scripts; echo x >scripts/check"

    result = stockade.sh(script, "--workspace", repository)

    assert (repository / ".git/hooks/pre-commit").read_text() == "check\n"
    assert ".git/hooks/pre-push leads to absent" in result.stderr


def test_worktree_that_was_made_inside_works_in_the_next_sandbox(stockade, repository):
    stockade.sh("cd /workspace; git worktree add -q tree", "--workspace", repository)

    result = stockade.sh("git -C tree commit -q --allow-empty -m Second", "--workspace", repository)

    assert (result.returncode, result.stderr) == (0, "")


def test_hooks_path_is_named_only_if_it_lies_in_the_workspace(stockade, repository):
    git(repository, "config", "core.hooksPath", repository / "my hooks")
    assert "git runs hooks from my hooks," in stockade.sh("true", "--workspace", repository).stderr
    git(repository, "config", "core.hooksPath", "../hooks")
    assert stockade.sh("true", "--workspace", repository).stderr == ""


def test_commondir_is_written_as_libgit2_needs_it(stockade, repository):
    """It reads a path that begins with neither ./ nor ../ from the current folder, and finds no repository."""
    assert stockade.sh("cat .git/commondir", "--workspace", repository).stdout == "./\n"


def test_hiding_a_tracked_file_is_a_warning_whose_fix_works(stockade, repository):
    for name in ("a.pem", "b.pem", "notes"):
        (repository / name).write_text("text")
    git(repository, "add", "a.pem", "notes")
    git(repository, "commit", "-qm", "Second")
    options = ["--workspace", repository, "--hide", "*.pem"]
    assert "git tracks a.pem, so" in stockade.sh("true", *options).stderr

    git(repository, "update-index", "--skip-worktree", "a.pem")
    result = stockade.sh("set -e; echo x >notes; git stash -q; git stash pop -q; git commit -qam Third", *options)

    assert (result.returncode, "git tracks" in result.stderr) == (0, False), result.stderr
    assert git(repository, "show", "--format=", "--name-only") == "notes\n"
