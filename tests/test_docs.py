"""The links between the repository's pages lead somewhere."""

import re
from collections import Counter

from harness.server import ROOT

FOLDERS = ["bench", "deploy", "docs", "examples", "scripts", "src", "tests", "web"]
PAGES = [*ROOT.glob("*.md"), *(page for name in FOLDERS for page in (ROOT / name).rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.M):
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1


def links(page):
    """Each relative link, with the file and the anchor that it names."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        link
        for link, file, anchor in links(page)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file))
    ]


def test_every_relative_link_leads_to_a_file_and_a_heading():
    assert ROOT / "README.md" in PAGES
    broken = [f"{page.relative_to(ROOT)}: {link}" for page in PAGES for link in broken_links(page)]
    assert broken == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `a.B` c\n# `a.B` c\n```sh\n# comment\n```\n"
        "[1](#ab-c) [2](page.md#ab-c-1) [3](https://example.com) [4](gone.md) [5](#comment)\n"
    )
    assert broken_links(page) == ["gone.md", "#comment"]


def test_the_readme_links_to_every_page_of_the_docs():
    linked = {file for _, file, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()
