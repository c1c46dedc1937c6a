"""The manual's references and the list of public names, held against the code."""

import re

import pytest

import reference
from reference import vocabulary

MANUAL = reference.FOLDER.parent


def test_the_reference_pages_are_those_that_the_code_gives():
    found = {file: file.read_text() for file in reference.FOLDER.iterdir()}
    found = {file: text for file, text in found.items() if text.startswith(reference.NOTE)}
    assert found == reference.pages(), "run `make reference`"


def test_the_settings_page_names_exactly_the_variables_that_the_code_reads():
    rows = re.findall(r"^\|(.*?)\|", (MANUAL / "reference/settings.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"STOCKADE_[A-Z_]+", " ".join(rows))) == vocabulary.variables()


def test_nothing_public_is_gone_or_newly_required_without_its_step_in_the_changelog():
    assert reference.broken(reference.promised(), reference.surface(), reference.changelog()) == []


def test_everything_public_is_on_the_list():
    assert reference.promised() == reference.surface(), "run `make reference`"


@pytest.mark.parametrize(
    ("now", "found"),
    [
        ({"run": {"--rm", "1!", "--new"}, "new": {"1!"}}, []),
        ({"run": {"--rm", "1"}}, []),
        ({}, ["run is gone"]),
        ({"run": {"1!"}}, ["run has lost --rm"]),
        ({"run": {"--rm!", "1!"}}, ["run now requires --rm!"]),
    ],
)
def test_only_a_removal_or_a_new_demand_counts_as_a_break(now, found):
    assert reference.broken({"run": {"--rm", "1!"}}, now, "") == found


@pytest.mark.parametrize(
    ("thing", "part", "step", "near_miss"),
    [
        ("command stockade run", "--rm", "`stockade run` has no `--rm`", "`run --rm-all` and `exec`"),
        ("command stockade run", "--rm", "Drop it from `run --rm`", "`run` is faster\n- `exec --rm` is gone"),
        ("command stockade audit verify", None, "`audit verify` is `check`", "audit verify is `check`"),
        ("python stockade.Sandbox.exec", "2:stdin", "`Sandbox.exec(stdin=)`", "`AsyncSandbox.exec(stdin=)`"),
        ("route GET /v1/audit", "?after", "`GET /v1/audit?after=`", "`GET /v1/audit/verify?after=`"),
        ("variables", "STOCKADE_HOME", "Unset `STOCKADE_HOME`", "Unset `STOCKADE_HOME_FOLDER`"),
    ],
)
def test_a_name_can_go_only_if_the_newest_release_in_the_changelog_names_it(thing, part, step, near_miss):
    def is_accepted(newest, older="Began."):
        changes = f"# Changelog\n\n## 2.0\n\n### To upgrade\n\n- {newest}\n\n## 1.0\n\n- {older}\n"
        return not reference.broken({thing: {part}}, {thing: set()} if part else {}, changes)

    assert [is_accepted(step), is_accepted(near_miss), is_accepted("Faster.", older=step)] == [True, False, False]


def test_each_link_of_the_manual_leads_somewhere():
    def headings(page):
        found = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in found}

    dead = []
    for page in [MANUAL.parent / "README.md", *MANUAL.rglob("*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in headings(target)):
                dead.append(f"{page.name}: {path}#{anchor}")
    assert dead == []
