"""The manual's references and the list of public names, held against the code."""

import re

import pytest

import reference
from reference import vocabulary

MANUAL = reference.FOLDER.parent


def test_the_reference_pages_are_those_that_the_code_gives():
    found = {file: file.read_text() for file in reference.FOLDER.iterdir()}
    assert found == reference.pages(), "run `make reference`"


def test_the_settings_page_names_exactly_the_variables_that_the_code_reads():
    rows = re.findall(r"^\|(.*?)\|", (MANUAL / "settings.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"STOCKADE_[A-Z_]+", " ".join(rows))) == vocabulary.variables()


def test_nothing_public_is_gone_or_newly_required():
    assert reference.broken(reference.promised(), reference.surface()) == []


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
    assert reference.broken({"run": {"--rm", "1!"}}, now) == found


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
