"""What would run on the host by itself is held, and the user decides."""

import json
import os

import pytest

from lab import sdk
from stockade import Workspace

PLANTED = [
    ".claude/settings.local.json",
    ".husky/pre-commit",
    ".vscode/tasks.json",
    ".mcp.json",
    ".envrc",
    ".env",
    "packages/web/.npmrc",
    "deep/er/.VSCode/Tasks.json",
    ".cargo/config.toml",
    ".pre-commit-config.yaml",
    "flake.nix",
    "rust-toolchain.toml",
    "web/eslint.config.js",
    "mise/config.toml",
    "sub/.git",
    "bare/HEAD",
    ".git/hooks/pre-commit",
]


def plant(paths):
    return "\n".join(f"mkdir -p \"$(dirname '{path}')\"; echo planted > '{path}'" for path in paths)


def test_planted_settings_are_held_and_source_is_not(repository):
    result = repository.run(plant([*PLANTED, "Makefile", "src/claude.py", ".github/workflows/ci.yml", ".env.example"]))

    assert sorted(repository.held()) == sorted(PLANTED)
    assert [path for path in PLANTED if (repository / path).exists()] == []
    assert "4 files written back; held: " in result.stderr
    assert (repository / "Makefile").read_text() == "planted\n"


def test_a_program_in_a_folder_on_the_users_path_is_held(project):
    env = {"PATH": f"{project / 'bin'}:{project.stockade.env['PATH']}"}

    project.run(plant(["bin/git", "scripts/git"]) + "; chmod +x */git", env=env)

    assert "is on your PATH" in project.held()["bin/git"]
    assert ((project / "bin/git").exists(), (project / "scripts/git").exists()) == (False, True)


def test_the_server_runs_no_program_from_a_folder_that_has_been_a_workspace(fresh_stockade, tmp_path):
    install = fresh_stockade()
    install.ok("run", "--rm", "--workspace", tmp_path, "--", "sh", "-c", plant(["bin/nft"]) + "; chmod +x bin/nft")
    install.ok("server", "stop")

    assert (tmp_path / "bin/nft").exists()
    assert install.sh("echo ran", env={"PATH": f"{tmp_path}/bin:{install.env['PATH']}"}).stdout == "ran\n"


def test_source_beside_a_virtual_environment_comes_back(project):
    project.sh("python3 -m venv --without-pip tool; echo old > tool/main.py")
    box = project.box()

    box.ok("python3 -m venv --without-pip app; echo new > tool/main.py; echo planted > tool/bin/activate")
    box.ok("echo new > app/main.py; mkdir -p dist/.vite; echo new > dist/.vite/manifest.json")

    assert project.sh("cat tool/main.py app/main.py dist/.vite/manifest.json") == "new\n" * 3
    assert "planted" not in (project / "tool/bin/activate").read_text()
    assert not (project / "app/bin/activate").exists()


def test_diff_apply_and_discard(repository):
    repository.sh("mkdir .vscode; printf 'a\\nb\\n' > .vscode/settings.json; echo x > .envrc")
    repository.run(
        "printf 'a\\nc\\e[2J\\n' > .vscode/settings.json; rm .envrc\n" + plant([".husky/pre-commit", ".git/hooks/x"])
    )

    assert json.loads(repository.ok("diff", "--json", ".envrc")) == [
        {"path": ".envrc", "change": "deleted", "reason": "a shell loads it by itself"}
    ]
    assert " a\n-b\n+c\\x1b[2J\n" in repository.ok("diff", ".vscode")
    repository.stockade.ok("workspace", "apply", "settings.json", cwd=repository / ".vscode")
    repository.ok("discard", ".envrc")
    assert sorted(repository.held()) == [".git/hooks/x", ".husky/pre-commit"]
    repository.ok("apply")
    assert (
        repository.sh("cat .husky/pre-commit .git/hooks/x .envrc; head -c 3 .vscode/*") == "planted\nplanted\nx\na\nc"
    )
    assert repository.held() == {}


def test_discard_gives_a_running_sandbox_the_hosts_version(project):
    project.sh("echo host > .envrc")
    box = project.box()
    box.ok("echo agent > .envrc\n" + plant([".husky/pre-commit"]))

    project.ok("discard")

    assert (box.ok("cat .envrc; ls -A"), project.held()) == ("host\n.envrc\n", {})


def test_a_change_that_is_swapped_after_the_user_saw_it_is_not_applied(project):
    box = project.box()
    box.ok("echo harmless > .envrc")
    project.ok("diff")
    box.ok("echo harmful > .envrc")

    result = project.command("apply")

    assert (result.returncode, (project / ".envrc").exists()) == (1, False)
    assert "changed since you saw it" in result.stderr
    project.ok("diff")
    project.ok("apply")
    assert (project / ".envrc").read_text() == "harmful\n"


@pytest.mark.parametrize(("meanwhile", "applied"), [("true", [".envrc"]), ("rm .envrc", [])])
def test_a_change_that_is_added_after_the_user_looked_is_not_applied_with_the_rest(project, meanwhile, applied):
    box = project.box()
    box.ok("echo harmless > .envrc")
    project.ok("diff")
    box.ok(f"{meanwhile}\n" + plant([".husky/pre-commit"]))

    result = project.command("apply")

    assert (result.returncode, os.listdir(project.path), list(project.held())) == (1, applied, [".husky/pre-commit"])
    assert "did not show it" in result.stderr
    project.ok("apply")
    assert (project / ".husky/pre-commit").read_text() == "planted\n"


def test_links_that_lead_out_or_to_what_is_protected_are_held(project):
    project.sh("mkdir -p a/b keys; echo TOKEN=abcdef123456 > keys/.env; ln -s /etc a/b/out")
    held = {"abs": "/etc/passwd", "up": "../outside", "inside": "/workspace/a", "late": "a/../a", "all": "."}
    held |= {"public": "keys/.env", "folder": "keys", "chained": "a/b/out/passwd", "hooks": ".git/hooks", ".yarn": "a"}
    fine = {"a/sibling": "../file", "own": f"'{project.path}/file'"}

    project.run("\n".join(f"ln -s {target} {name}" for name, target in (held | fine).items()))

    assert sorted(project.held()) == sorted(held)
    assert [name for name in held | fine if (project / name).is_symlink()] == list(fine)


def test_a_write_never_follows_a_link_on_the_host(project):
    project.sh("mkdir ../outside; ln -s ../outside door")

    project.run("rm door; mkdir door; echo x > door/file")

    assert (os.listdir(project.base / "outside"), (project / "door/file").read_text()) == ([], "x\n")


def test_what_a_held_path_or_gits_settings_lead_to_is_held(repository):
    repository.sh(
        "mkdir -p conf/editor scripts; ln -s conf/editor .vscode; echo 1 > scripts/check; echo 1 > scripts/other\n"
        "ln -s ../../scripts/check .git/hooks/pre-push; git config core.hooksPath tools/hooks\n"
        "git config include.path ../shared.cfg"
    )
    reached = ["conf/editor/tasks.json", "scripts/check", "shared.cfg"]

    repository.run(
        plant([".vscode/tasks.json", *reached[1:], "scripts/other", "evil/hooks/pre-commit"]) + "; ln -s evil tools"
    )
    assert sorted(repository.held()) == [*reached, "tools"]
    repository.run(plant(["tools/hooks/pre-commit"]))
    assert repository.held() == {"tools/hooks/pre-commit": "git runs hooks from there"}


def test_review_holds_everything_so_that_two_agents_can_share_a_folder(repository):
    before = repository.files(), repository.git_state()
    one, other = repository.box("--review"), repository.box("--review")
    one.ok("echo 1 > src/a.txt; git commit -qam one")
    other.ok("echo 2 > src/b.txt; test $(cat src/a.txt) = one")

    assert (repository.files(), repository.git_state()) == before
    repository.ok("apply", "--sandbox", one.name)
    repository.stockade.ok("workspace", "apply", "--sandbox", other.name, cwd="/")
    assert repository.sh("git log -1 --format=%s; git status --short") == "one\n M src/b.txt\n"
    assert other.ok("cat src/a.txt; git log -1 --format=%s") == "1\none\n"
    assert repository.held("--sandbox", one.name) == {}


def test_write_back_lets_named_paths_through(project):
    project.run(
        plant([".vscode/tasks.json", "node_modules/a/b.js", ".envrc"]),
        "--write-back",
        ".vscode",
        "--write-back",
        "node_modules",
    )

    assert (project.sh("cat .vscode/* node_modules/a/*"), list(project.held())) == ("planted\n" * 2, [".envrc"])


def test_read_only_and_hide_cover_later_files_too(repository):
    repository.sh("echo private > notes.txt; git add .; git commit -qm notes; printf 'rules: []\\n' > policy.yaml")
    box = repository.box("--hide", "notes*", "--read-only", "*.lock", "--policy", repository / "policy.yaml")
    repository.sh("echo private > notes-later")

    assert box.ok("cat notes.txt notes-later; git status --short notes.txt") == ""
    box.ok(plant(["notes.txt", "later.lock", "policy.yaml"]))
    assert sorted(repository.held()) == ["later.lock", "notes.txt", "policy.yaml"]
    assert "private" not in repository.ok("diff")
    assert (repository / "notes.txt").read_text() == "private\n"


def test_every_step_is_in_the_audit_trail(project):
    box = project.box()
    box.ok("echo 1 > file; echo 2 > .envrc")
    project.ok("apply")
    project.ok("undo")

    records = [each for each in box.records() if each.get("action", "").startswith("workspace.")]
    assert {each["action"]: sorted(each["facts"]["workspace"]["paths"]) for each in records} == {
        "workspace.write": ["file"],
        "workspace.hold": [".envrc"],
        "workspace.apply": [".envrc"],
        "workspace.undo": [".envrc", "file"],
    }


def test_the_sdk_does_the_same_after_the_sandbox_has_gone(project, monkeypatch):
    box = sdk.create(project.stockade, workspace=project.path, review=True)
    assert box.exec("echo 1 > a; echo 2 > b").notices[0].startswith("workspace: held: a, b")
    box.delete()

    assert [(each.path, each.change, each.patch[-3:]) for each in box.workspace.diff("a")] == [("a", "added", "+1\n")]
    assert (box.workspace.apply("a").done, box.workspace.discard().done) == (("a",), ("b",))
    monkeypatch.setattr(os, "environ", project.stockade.env)
    assert [run["changes"] for run in Workspace.of(project.path).log()] == [[{"path": "a", "change": "added"}]]
    assert (box.workspace.undo().undone, project.files()) == (True, {})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["apply", "missing"], "nothing is held at missing"),
        (["discard", "missing"], "nothing is held at missing"),
        (["diff", "../elsewhere"], "is not in the workspace"),
        (["undo", "--sandbox", "nobody"], "no sandbox 'nobody'"),
    ],
)
def test_a_mistake_is_named(project, arguments, cause):
    assert "no sandbox has worked on" in project.command("diff").stderr
    project.run("true")

    result = project.command(*arguments)

    assert (result.returncode, cause in result.stderr) == (1, True), result.stderr


def test_the_profile_and_its_policy_are_held(project):
    project.sh("mkdir ci; echo 'rules: []' > 'ci/policy[1].yaml'; echo all: > Makefile")
    (project / "agent.yaml").write_text("workspace: .\npolicy: ci/policy[1].yaml\nread-only: [Makefile]\n")

    script = "for f in agent.yaml ci/*.yaml Makefile notes; do echo x >$f; done"
    project.stockade.sh(script, "--profile", "agent.yaml", cwd=project.path)

    assert (sorted(project.held()), project.sh("cat notes")) == (["Makefile", "agent.yaml", "ci/policy[1].yaml"], "x\n")


def test_the_servers_export_is_hidden(fresh_stockade, project):
    install = fresh_stockade(STOCKADE_EXPORT_FILE=project / "trail")
    project.sh("echo text > file")

    assert install.sh("cat trail; echo forged >trail; cat file", "--workspace", project.path).stdout == "text\n"
    assert "forged\n" not in (project / "trail").read_text()


def test_a_glob_outside_the_workspace_is_refused(project):
    for options, cause in (
        (["--workspace", project.path, "--hide", "../x"], "is no path in the workspace"),
        (["--workspace", project.path, "--read-only", "/etc"], "is no path in the workspace"),
        (["--hide", ".env"], "add --workspace"),
    ):
        result = project.stockade.sh("echo ran", *options)
        assert (result.returncode, result.stdout, cause in result.stderr) == (125, "", True), result.stderr


def test_a_hide_that_hides_nothing_is_named(repository):
    repository.sh("echo private > notes")

    assert "--hide ntoes matches nothing" in repository.run("true", "--hide", "ntoes").stderr
    assert "git's history has src/a.txt" in repository.run("true", "--hide", "src/a.txt").stderr
    assert repository.run("true", "--hide", "notes").stderr == ""


@pytest.mark.parametrize("discards", [True, False])
def test_a_discarded_hook_does_not_come_back_in_its_commit_unasked(repository, discards):
    repository.run("mkdir .husky; echo evil > .husky/pre-commit; git add -A; git commit -qm 'fix a typo'")
    before = repository.git_state()
    if discards:
        repository.ok("discard", ".husky/pre-commit")

    result = repository.command("apply")

    assert (result.returncode, repository.git_state() == before) == (int(discards), discards)
    assert ("may bring back .husky/pre-commit, which you discarded" in result.stderr) == discards
    assert (repository / ".husky").exists() != discards
    if discards:
        repository.ok("apply", ".git/refs/heads/main", ".git/index")
    assert repository.sh("git log -1 --format=%s") == "fix a typo\n"


def test_a_branch_that_waits_for_another_is_not_blamed_for_its_commits(repository):
    repository.run(
        "mkdir .husky; echo x > .husky/pre-commit; git add -A\n"
        "git switch -qc side $(git commit-tree -p main -m hook $(git write-tree))\n"
        "git update-ref refs/heads/main $(git commit-tree -p main -m plain 'main^{tree}')"
    )

    held = repository.held()

    assert held[".git/refs/heads/side"] == "its commits change .husky/pre-commit, which is held"
    assert held[".git/refs/heads/main"].startswith("it goes with the sandbox's checkout, and ")


def test_a_read_only_glob_that_matches_nothing_is_pointed_out(repository):
    said = repository.run("true", "--read-only", "scr", "--read-only", "src").stderr

    assert said == "stockade: warning: --read-only scr matches nothing yet\n"
