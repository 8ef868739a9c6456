"""The docs' links lead somewhere, and tests share code only through helper modules."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
FOLDERS = ("docs", "problems", "results", "tests")
PAGES = sorted([*ROOT.glob("*.md"), *(x for name in FOLDERS for x in (ROOT / name).rglob("*.md"))])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub names the headings: a repeated one gets -1, -2 and so on."""
    seen = Counter()
    for opening, heading in pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def broken_links(page):
    parts = (part for token in tokens(page) for part in token.children or ())
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if url.scheme:
            continue
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files_and_headings(page):
    assert list(broken_links(page)) == []


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `--x` flag\n[1](#the---x-flag) [2](a.md#y) ![3](b.png) `[4](c.md)`")
    assert list(broken_links(page)) == ["a.md#y", "b.png"]


def test_the_pages_that_the_code_names_exist():
    files = (
        file for name in ("certify", "results", "tests") for file in (ROOT / name).rglob("*.py")
    )
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    assert {x for x in re.findall(r"\bdocs/[\w/-]+\.md", text) if not (ROOT / x).exists()} == set()


def test_no_test_file_is_imported():
    statement = re.compile(r"(?m)^ *(?:from|import) tests\b.*\btest_\w+")
    files = (ROOT / "tests").rglob("*.py")
    found = [line for file in files for line in statement.findall(file.read_text(encoding="utf-8"))]
    assert found == []
