"""Checks that every relative link in the manual leads to a file, and to a heading that it has."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [README, *DOCS, *sorted((ROOT / "examples").glob("*/README.md"))]


def prose_of(page):
    """Leaves out fenced code, in which `# x` is no heading and `f[i](x)` is no link."""
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """Names headings as GitHub does: lower case, no punctuation, and a number for each repeat."""
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.M)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {
        f"{name}-{repeats}" if (repeats := names[:i].count(name)) else name
        for i, name in enumerate(names)
    }


def links_of(page):
    """Yields each relative link as it is written, with the file and the anchor that it names."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        link
        for link, target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert broken_links(page) == []


def test_the_readme_lists_every_page():
    assert set(DOCS) - {target for _, target, _ in links_of(README)} == set()


def test_broken_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# `run`: go\n## Data\n## Data\n```\n# Comment\n```\n")
    good = ["other.md", "other.md#run-go", "other.md#data-1", "#here", "https://example.org/x"]
    bad = ["gone.md", "other.md#comment", "other.md#data-2", "#data"]
    page = tmp_path / "page.md"
    page.write_text("# Here\n`f[i](x)`\n" + "\n".join(f"[`a`]({link})" for link in good + bad))
    assert broken_links(page) == bad
