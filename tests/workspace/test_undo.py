"""All that a sandbox did can be taken back, and that can be taken back too."""

import json


def test_undo_takes_back_files_branches_and_the_index_and_can_be_undone(repository):
    repository.sh(
        "git switch -qc old; echo o > only; git add only; git commit -qm old; git switch -q main\n"
        "echo s > src/b.txt; git stash -q; echo staged > src/a.txt; git add src; echo dirty > src/a.txt; ln -s src link"
    )
    before = repository.files(), repository.git_state()
    repository.run(
        "git stash clear; git branch -qD old; git commit -q --amend -am rewritten; git switch -qc new\n"
        "rm -r src link; mkdir -p a/b; echo 1 > a/b/c; git add -A"
    )
    after = repository.files(), repository.git_state()
    repository.sh("git reflog expire --all --expire=now; git gc -q --prune=now")

    repository.ok("undo")
    assert (repository.files(), repository.git_state()) == before
    repository.sh("git fsck; git reflog expire --expire=now HEAD main; git gc -q --prune=now")
    repository.ok("undo")
    assert (repository.files(), repository.git_state()) == after
    repository.sh("git fsck")


def test_a_file_that_the_user_has_changed_since_is_kept_and_named(project):
    project.sh("echo 1 > a; echo 1 > b")
    project.run("echo 2 > a; echo 2 > b; mkdir new; echo 2 > new/c")
    project.sh("echo 3 > b; echo 3 > new/c")

    result = project.command("undo")

    assert project.sh("cat a b new/c") == "1\n3\n3\n"
    assert result.stderr.splitlines() == [
        f"stockade: {path} stays as it is: it has been changed since" for path in ("b", "new/c")
    ]


def test_undo_stops_at_the_users_edit_between_two_of_the_agents(project):
    project.sh("echo original > file")
    box = project.box()
    box.ok("echo agent >> file")
    project.sh("echo user >> file")
    box.ok("echo again >> file")
    box.ok("echo more >> file")

    project.ok("undo")

    assert (project / "file").read_text() == box.ok("cat file") == "original\nagent\nuser\n"


def test_the_log_lists_the_runs_and_an_earlier_one_can_be_undone(project):
    project.run("echo 1 > a; echo 1 > .envrc", "--name", "earlier")
    project.run("echo 2 > b")
    project.ok("undo", "--sandbox", "earlier")

    runs = json.loads(project.ok("log", "--json"))

    assert [(run["changes"], run["held"], run["undone"]) for run in runs] == [
        ([{"path": "b", "change": "added"}], 0, False),
        ([{"path": "a", "change": "added"}], 1, True),
    ]
    assert ("(undone) a" in project.ok("log"), list(project.files())) == (True, ["b"])


def test_after_the_users_own_commit_nothing_that_is_taken_back_is_staged(repository):
    repository.run("echo agent > src/a.txt; git commit -qam theirs")
    repository.sh("echo mine > other; git add other; git commit -qm mine")

    result = repository.command("undo")

    assert (result.stdout, repository.sh("git status --short")) == ("took back 1 change: src/a.txt\n", " M src/a.txt\n")
    assert ".git/index stays as it is: it goes with its branch" in result.stderr


def test_a_wipe_is_called_one_and_is_found_again_behind_a_later_run(repository):
    repository.sh("touch c d; git branch spare")
    before = repository.files()

    said = repository.run("git branch -qD spare; touch new; rm -r src c d", "--name", "wiper").stderr
    repository.run("true")

    assert "1 file written back; deleted: branch spare, c, d and 2 more (`stockade workspace undo` brings" in said
    assert "for an earlier one, add --sandbox wiper" in repository.command("undo").stderr
    repository.ok("undo", "--sandbox", "wiper")
    assert repository.files() == before
    assert "wiper" not in repository.command("undo").stderr


def test_a_folder_that_was_moved_is_asked_for(project):
    project.run("touch new", "--name", "moved")
    project.path.rename(elsewhere := project.base / "elsewhere")

    refused = project.stockade("workspace", "undo", "--sandbox", "moved", cwd=elsewhere)

    assert f"{project.path} has been moved or removed" in refused.stderr
    elsewhere.rename(project.path)
    assert project.ok("undo") == "took back 1 change: new\n"
