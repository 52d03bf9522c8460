"""Every link between the pages, and every page that the source names, leads somewhere."""

import re

import pytest

from tests.support.sandbox import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCE_FOLDERS = ("grpo_recipes", "hydra_plugins", "benchmarks", "conf", "scripts", ".ci")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists():
        return False
    return not anchor or anchor in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_leads_somewhere(page):
    without_code = re.sub(r"`[^`]*`", "", prose(page))
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", without_code)
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_every_page_that_the_source_names_exists():
    files = [ROOT / "pyproject.toml", *(file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*"))]
    named = {
        (str(file.relative_to(ROOT)), link)
        for file in files
        if file.is_file() and file.suffix != ".pyc"
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8", errors="replace"))
    }
    assert named
    assert sorted((file, link) for file, link in named if not leads_somewhere(link, ROOT / "README.md")) == []
