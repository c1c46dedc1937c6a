"""What the manual links to or names exists, and so does each page that the code names."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
INDEX = ROOT / "docs/README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
BASES = [ROOT / each for each in ("", "src", "src/stockade", "tests")]  # A path may start at any of these.
OWN_FOLDERS = ("src", "tests", "docs", "bench", "deploy", "examples")
PACKAGES = {each.parent.name for each in ROOT.glob("src/stockade/*/__init__.py")}


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    """Each relative one: as written, its file and its anchor."""
    for target in re.findall(r"\]\((?![a-z]+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield target, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [link for link, file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))]


def missing_paths(page):
    """Paths in our own folders, also within commands, and whatever in backquotes is a Python file in a folder."""
    text = page.read_text()
    named = re.findall(rf"(?<![\w/.@:*$-])(?:{'|'.join(OWN_FOLDERS)})/[\w./-]*(?<!\.)(?![\w./-]*\*)", text)
    for path in re.findall(r"`((?:\w+/)+[\w.]*)(?:::\w+)?`", text):
        if path.endswith(".py") or path.partition("/")[0] in PACKAGES - {"net"}:  # Go has a `net/http`.
            named.append(path)
    return sorted({path for path in named if not any((base / path).exists() for base in BASES)})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_and_path_on_a_page_exists(page):
    assert (broken_links(page), missing_paths(page)) == ([], [])


def test_a_stale_link_or_path_is_found(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# A `title`\n[a](#a-title) [b](#other) [c](page.md) [d](gone.md) [e](https://example.com/gone.md)\n"
        "`model/limits.py` `gateway/injection.py` `proxy/gone/` `acme/app`\n```\npytest tests/lab tests/gone.py\n```\n"
    )

    assert broken_links(page) == ["#other", "gone.md"]
    assert missing_paths(page) == ["gateway/injection.py", "proxy/gone/", "tests/gone.py"]


def test_the_index_lists_every_page():
    assert set(INDEX.parent.rglob("*.md")) - {file for _, file, _ in links(INDEX)} == {INDEX}


def test_each_page_that_the_code_names_exists():
    kinds = (".py", ".js", ".html", ".yaml", ".tpl", ".txt", ".sh")
    files = [each for name in OWN_FOLDERS for each in (ROOT / name).rglob("*") if each.suffix in kinds]
    files.append(ROOT / "Makefile")
    named = {path for each in files for path in re.findall(r"(?<![\w/])docs/[\w/-]+\.(?:md|png)", each.read_text())}

    assert "docs/reference/limits.md" in named
    assert [each for each in named if not (ROOT / each).exists()] == []
