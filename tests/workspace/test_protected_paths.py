"""`--read-only`, `--hide`, Stockade's own files, and the warning about credentials."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    for name in (".env", ".env.example", "Makefile", "ci/run.sh", "a/b/site.pem", "a/b/notes", "keys/id_rsa"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text\n")
    return tmp_path


def contents(folder):
    return {str(each.relative_to(folder)): each.read_text() for each in folder.rglob("*") if each.is_file()}


def test_read_only_paths_are_read_and_cannot_be_changed_or_swapped(stockade, project):
    before = contents(project)
    script = f"""cat Makefile a/b/site.pem
        for f in Makefile ci/run.sh ci/new a/b/site.pem; do echo x >$f; echo x >'{project}'/$f; rm -f $f; done
        mv ci ci.old; mv a/b a/c; mv a z
        echo changed >new; python3 -c "import os; os.rename('new', 'a/b/notes')"
    """

    result = stockade.sh(
        script, "--workspace", project, *(f"--read-only={each}" for each in ("Makefile", "ci/**", "*.pem"))
    )

    assert (result.stdout, contents(project)) == ("text\n" * 2, {**before, "a/b/notes": "changed\n"})


def test_hidden_paths_look_empty_by_every_way(stockade, project):
    (project / "link").symlink_to("a/b/notes")
    before = contents(project)
    options = [f"--hide={each}" for each in (".env", project / "keys", "/workspace/link")]
    script = f"""for top in /workspace '{project}' /.stockade/pins; do cd $top; cat .env keys/* link a/b/notes; done
        cd /workspace; echo x >.env; rm -rf keys; cat Makefile"""

    result = stockade.sh(script, "--workspace", project, *options)

    assert (result.stdout, contents(project)) == ("text\n", before)
    assert "looks like credentials" not in result.stderr


def test_files_that_look_like_credentials_are_named(stockade, project):
    assert (
        "looks like credentials: .env, keys/id_rsa; add --hide .env"
        in stockade.sh("true", "--workspace", project).stderr
    )


def test_glob_that_matches_nothing_is_named_and_one_outside_is_refused(stockade, project):
    assert "--hide .evn matches nothing" in stockade.sh("true", "--workspace", project, "--hide", ".evn").stderr
    for options, cause in (
        (["--workspace", project, "--hide", "../x"], "is no path in the workspace"),
        (["--workspace", project, "--read-only", "/etc"], "is no path in the workspace"),
        (["--hide", ".env"], "add --workspace"),
    ):
        result = stockade.sh("echo ran", *options)
        assert (result.returncode, result.stdout, cause in result.stderr) == (125, "", True)


def test_own_policy_and_profile_are_read_only(stockade, project):
    (project / "ci/policy[1].yaml").write_text("rules: []\n")
    (project / "agent.yaml").write_text("workspace: .\npolicy: ci/policy[1].yaml\nread-only: [Makefile]\n")
    before = contents(project)

    script = "for f in agent.yaml ci/*.yaml Makefile a/b/notes; do echo x >$f; done; mv ci ci.old"
    stockade.sh(script, "--profile", "agent.yaml", cwd=project)

    assert contents(project) == {**before, "a/b/notes": "x\n"}


def test_folder_that_an_agent_closed_does_not_lose_its_protection(stockade, project):
    stockade.sh("chmod 0 a", "--workspace", project)

    result = stockade.sh("chmod 755 a; cat a/b/site.pem; echo end", "--workspace", project, "--hide", "*.pem")

    (project / "a").chmod(0o755)
    assert result.stdout == "end\n", result.stderr


def test_protected_path_of_absurd_depth_is_refused(stockade, tmp_path):
    dig = "import os\nfor _ in range(20): os.mkdir('d' * 250); os.chdir('d' * 250)\nopen('.git', 'w')"
    stockade.ok("run", "--rm", "--workspace", tmp_path, "--", "python3", "-c", dig)

    result = stockade.sh("echo ran", "--workspace", tmp_path)

    assert (result.stdout, "too deep" in result.stderr) == ("", True)


def test_the_servers_export_is_hidden(fresh_stockade, project):
    install = fresh_stockade(STOCKADE_EXPORT_FILE=project / "trail")

    assert install.sh("cat trail; echo forged >trail; cat Makefile", "--workspace", project).stdout == "text\n"
    assert "forged\n" not in (project / "trail").read_text()
