"""git works inside, on a repository of the sandbox's own, and what it does there reaches the host checked."""

import pytest

from lab.project import REPOSITORY

pytestmark = pytest.mark.slow

CLEAN = "git fsck --strict --no-dangling; git status --short; "


def test_commits_branches_tags_the_index_and_the_stash_come_back(repository):
    result = repository.run(
        "git switch -qc feature; echo 1 > src/a.txt; git commit -qam work; git tag -am tag v1\n"
        "echo 2 > src/b.txt; git stash -q; echo 3 > new; git add new"
    )

    assert "branch feature written back" in result.stderr
    assert repository.sh(CLEAN + "git log -1 --format='%an %s %D'; git stash show --name-only") == (
        "A  new\nDev work HEAD -> feature, tag: v1\nsrc/b.txt\n"
    )
    assert (repository.held(), repository.sh("find .git -iname '*stockade*'")) == ({}, "")


def test_the_sandbox_starts_with_the_hosts_state_and_follows_it(repository):
    state = (
        "git log --all --format='%s %D'; git status --short; git stash list --format=%gs; git config branch.main.remote"
    )
    repository.sh(
        "git branch old; echo 1 > src/a.txt; git stash -q; echo 2 > new; git add new; git config branch.main.remote ."
    )
    box = repository.box()
    assert box.ok(state) == repository.sh(state)

    repository.sh(
        "git commit -qm second; git branch -qD old; git stash drop -q; git switch -qc other; git gc -q --prune=now"
    )
    assert box.ok(state) == repository.sh(state)
    box.ok("echo 3 > new; git commit -qam third; git fsck --no-dangling")
    assert repository.sh(CLEAN + "git log --format=%s") == "third\nsecond\nfirst\n"


def test_upstream_tracking_comes_back_and_other_settings_are_held(repository):
    repository.sh("git remote add origin /tmp/origin.git")

    repository.run(
        "git init -q --bare /tmp/origin.git; git push -qu origin main; git remote add fork https://git.example.com/a\n"
        "git config core.fsmonitor 'touch pwned'; git config branch.other.remote 'ext::sh -c id'"
    )

    assert repository.sh("git rev-parse --abbrev-ref @{u}; git remote; git status --short") == "origin/main\norigin\n"
    assert list(repository.held()) == [".git/config"]
    assert "+core.fsmonitor = touch pwned\n" in repository.ok("diff")
    repository.ok("apply")
    assert repository.sh("git remote") == "fork\norigin\n"


def test_writable_git_writes_hooks_and_settings_back(repository):
    repository.run("git config alias.st status; echo true > .git/hooks/pre-commit", "--writable-git")

    assert repository.sh("git config alias.st; cat .git/hooks/pre-commit") == "status\ntrue\n"


def test_removing_everything_inside_loses_nothing(repository):
    repository.sh("echo draft > src/a.txt; echo new > untracked; git branch other")
    before = repository.files(), repository.git_state()

    repository.run("rm -rf .git *")
    assert repository.sh("ls; git branch --format='%(refname:short)'") == "main\nother\n"
    repository.ok("undo")

    assert (repository.files(), repository.git_state()) == before
    assert repository.run("git log --format=%s").stdout == "first\n"


def test_a_repository_that_is_replaced_inside_is_held(repository):
    before = repository.git_state()

    repository.run("rm -rf .git; git init -q -b main; git add .; git commit -qm unrelated")

    assert repository.git_state() == before
    assert repository.held()[".git/refs/heads/main"] == "the sandbox has replaced its repository"


def test_a_commit_that_plants_a_held_path_is_held_with_it(repository):
    repository.run(
        "git switch -qc side; mkdir .husky; echo evil > .husky/post-checkout; git add .; git commit -qm side\n"
        "git switch -q main; echo 1 > src/a.txt; git commit -qam fine"
    )

    assert repository.held() == {".git/refs/heads/side": "its commits change .husky/post-checkout, which is held"}
    assert repository.sh("git log --all --format=%s") == "fine\nfirst\n"
    repository.ok("apply")
    assert repository.sh(CLEAN + "git show side:.husky/post-checkout") == "evil\n"


def test_a_held_commit_keeps_the_index_with_it(repository):
    repository.run("echo evil > .envrc; echo 1 > src/a.txt; git add .; git commit -qm both")

    assert repository.sh("git status --short") == " M src/a.txt\n"
    repository.ok("apply")
    assert repository.sh(CLEAN + "git log -1 --format=%s") == "both\n"


def test_committing_the_users_own_settings_is_not_held(repository):
    repository.sh("mkdir .vscode; echo mine > .vscode/settings.json")

    repository.run("git add .; git commit -qm settings")

    assert (repository.held(), repository.sh(CLEAN + "git log -1 --format=%s")) == ({}, "settings\n")


@pytest.mark.parametrize("name", [".git", ".GIT", ".."])
def test_a_tree_with_a_forbidden_name_never_reaches_the_host(repository, name):
    bad = repository.run(
        f"tree=$(printf '100644 blob %s\\t{name}\\n' $(git hash-object -w src/a.txt) | git mktree)\n"
        "git update-ref refs/heads/bad $(git commit-tree -m bad $tree); git commit -q --allow-empty -m good; echo $tree"
    ).stdout.strip()

    assert repository.held()[".git/refs/heads/bad"].startswith("git refuses it")
    assert repository.command("apply").returncode == 1
    assert repository.sh(f"! git cat-file -e {bad}; git log --all --format=%s") == "good\nfirst\n"


def test_an_object_that_lies_about_its_name_is_refused(repository):
    repository.run(
        "real=$(git commit-tree -m x HEAD^{tree}); fake=$(printf 'ab%038d' 0); mkdir -p .git/objects/ab\n"
        "cp .git/objects/${real:0:2}/${real:2} .git/objects/ab/${fake:2}; echo $fake > .git/refs/heads/fake\n"
        "git replace HEAD $real"
    )

    assert len(repository.held()) == 2
    assert repository.sh(CLEAN + "git for-each-ref --format='%(refname)'") == "refs/heads/main\n"


def test_a_branch_that_the_host_moved_too_is_held(repository):
    box = repository.box("--review")
    box.ok("git commit -q --allow-empty -m agent")
    repository.sh("git commit -q --allow-empty -m user")

    assert repository.held() == {".git/refs/heads/main": "the host changed it too"}
    assert repository.command("apply").returncode == 1
    repository.ok("discard")
    assert box.ok("git log -1 --format=%s") == repository.sh("git log -1 --format=%s") == "user\n"


def test_a_linked_worktree_is_an_ordinary_workspace(repository):
    repository.sh("git worktree add -q -b feature ../linked; git worktree add -q -b third ../third")
    main, repository.path = repository.path, repository.base / "linked"

    repository.run("git worktree prune; echo 1 > src/a.txt; git commit -qam work; git branch -f main")

    assert repository.sh(CLEAN + "git log -1 --format=%s; git worktree list | wc -l") == "work\n3\n"
    assert list(repository.held()) == [".git/refs/heads/main"]
    assert repository.sh(CLEAN, cwd=main) == ""


def test_a_subfolder_of_a_repository_is_an_ordinary_workspace(repository):
    repository.sh("echo 1 > top.txt; git add .; git commit -qm top")
    top, repository.path = repository.path, repository / "src"

    result = repository.run("git status --short; ls ..; echo 1 > a.txt; touch c; git add c; git commit -qam work")

    assert (result.stdout, repository.held()) == ("src\n", {})
    assert repository.sh(CLEAN + "git show --format=%s --name-only; ls -A src", cwd=top) == (
        "work\n\nsrc/a.txt\nsrc/c\na.txt\nb.txt\nc\n"
    )
    repository.run("git rm -q --sparse --cached ../top.txt; git commit -qm outside")
    assert "outside the workspace" in repository.held()[".git/refs/heads/main"]


def test_a_repository_around_an_untracked_folder_is_not_lent(repository):
    repository.sh("mkdir scratch")
    repository.path = repository / "scratch"

    repository.run("! git log; test ! -e /.stockade/git")


def test_submodules(repository):
    repository.sh(
        f"mkdir ../library; (cd ../library; {REPOSITORY})\n"
        "git -c protocol.file.allow=always submodule -q add ../library lib\n"
        "git commit -qm library"
    )

    result = repository.run(
        "git status --short; (cd lib; echo 1 > src/a.txt; git commit -qam inner); git commit -qam outer"
    )

    assert (result.stdout, repository.held()) == ("", {})
    assert repository.sh(CLEAN + "git -C lib log -1 --format=%s; git log -1 --format=%s") == "inner\nouter\n"


def test_lfs(repository):
    repository.sh(
        "git lfs install --local; git lfs track '*.bin'\n"
        "head -c 5000 /dev/urandom > old.bin; git add .; git commit -qm lfs"
    )

    repository.run(
        "rm old.bin; git checkout -q old.bin; head -c 7000 /dev/urandom > new.bin; git add .; git commit -qm more"
    )

    assert repository.held() == {}
    assert repository.sh("git show HEAD:new.bin").startswith("version https://git-lfs")
    assert repository.sh(CLEAN + "rm *.bin; git checkout -q .; stat -c %s new.bin old.bin") == "7000\n5000\n"


CONFLICT = """
git switch -qc side; echo s > src/a.txt; git commit -qam side
git switch -q main; echo m > src/a.txt; git commit -qam main
"""
RESOLVE = "echo both > src/a.txt; git add src; GIT_EDITOR=true git rebase --continue > /dev/null"


def test_a_rebase_that_stops_at_a_conflict_can_be_finished_on_either_side(repository):
    repository.sh(CONFLICT)
    repository.run("! git rebase main side")
    assert (repository.sh("git status --short"), repository.held()) == ("UU src/a.txt\n", {})
    repository.sh("git rebase --abort; ! git rebase main side")

    repository.run(RESOLVE)

    assert repository.sh(CLEAN + "git log --format=%s%d; ls .git | grep -c rebase- || true") == (
        "side (HEAD -> side)\nmain (main)\nfirst\n0\n"
    )


def test_a_rebase_that_would_run_a_program_is_held(repository):
    repository.sh(CONFLICT)

    repository.run("! git rebase --exec 'touch pwned' main side")

    assert ".git/rebase-merge/git-rebase-todo" in repository.held()
    assert not (repository / ".git/rebase-merge").exists()


def test_a_new_repository_comes_back_without_its_hooks_and_settings(project):
    project.run(f"mkdir app; cd app; {REPOSITORY}\necho evil > .git/hooks/post-commit; git config core.pager evil")

    assert project.sh(f"cd app; {CLEAN} git log --format=%s%d") == "first (HEAD -> main)\n"
    assert sorted(project.held()) == ["app/.git/config", "app/.git/hooks/post-commit"]
    project.ok("undo")
    assert list(project.path.iterdir()) == []
    project.ok("undo")
    assert project.sh(f"cd app; {CLEAN} git log --format=%s%d") == "first (HEAD -> main)\n"


def test_a_new_repository_waits_for_review(project):
    project.run(REPOSITORY, "--review")
    assert list(project.path.iterdir()) == []

    project.ok("apply")

    assert project.sh(CLEAN + "git log --format=%s") == "first\n"


def test_a_shallow_clone_made_inside_comes_back(project):
    project.run(
        f"mkdir /tmp/r; (cd /tmp/r; {REPOSITORY} git commit -qm second --allow-empty)\n"
        "git clone -q --depth 1 file:///tmp/r app"
    )

    assert project.sh(f"cd app; {CLEAN} git log --format=%s") == "second\n"


def test_commits_come_back_where_dot_git_is_a_link(repository):
    repository.sh("mv .git store.git; ln -s store.git .git; echo store.git >> .git/info/exclude")

    repository.run(
        "git commit -qm inside --allow-empty; echo x > store.git/hooks/pre-commit; echo x > store.git/config"
    )

    assert repository.sh("git log --format=%s; test ! -e .git/hooks/pre-commit") == "inside\nfirst\n"
