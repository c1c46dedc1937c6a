"""Release 0.1.0 mounted the workspace writable, and kept files of its own in `.git` meanwhile."""

import contextlib
import json

import pytest

from lab.project import REPOSITORY, Project


@pytest.mark.slow
def test_a_sandbox_with_a_writable_mount_is_stopped_and_its_repository_tidied(fresh_stockade):
    stockade = fresh_stockade()
    with contextlib.closing(Project(stockade)) as project:
        project.sh(REPOSITORY)
        earlier, later = project.box(), project.box()
        its_id = stockade.json("sandbox", "get", earlier.name)["id"]
        stockade.ok("server", "stop")
        (stockade.home / "sandboxes" / its_id / "repositories").write_text(json.dumps([its_id, str(project / ".git")]))
        project.sh(f"mkdir .git/stockade; touch .git/stockade/{its_id}; echo ./ > .git/commondir")

        states = {each["name"]: each["state"] for each in stockade.json("sandbox", "list")}

        assert states == {earlier.name: "stopped", later.name: "running"}
        project.sh("test ! -e .git/stockade; test ! -e .git/commondir")
        stockade.ok("sandbox", "start", earlier.name)
        assert earlier.sh("git log --format=%s").stdout == "first\n"
