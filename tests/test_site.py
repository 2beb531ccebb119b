"""The built site has every notebook, no broken link, and nothing to fetch from elsewhere."""

import re
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from nbdev.config import nbpath2html
from repository import NOTEBOOKS, ROOT

pytestmark = pytest.mark.site
SITE = ROOT.resolve() / "_docs"
PAGES = [SITE / nbpath2html(notebook.relative_to(ROOT / "nbs")) for notebook in NOTEBOOKS]


class Page(HTMLParser):
    "A page's anchors, its links, those of them in the sidebar, and the files that it loads."

    def __init__(self, text):
        super().__init__()
        self.anchors, self.links, self.sidebar, self.loads = set(), set(), set(), set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.anchors.add(attrs.get("id"))
        if address := attrs.get("href") or attrs.get("src"):
            (self.links if tag == "a" else self.loads).add(address)
            if "sidebar-link" in attrs.get("class", ""):
                self.sidebar.add(address)


@cache
def parse_page(path):
    return Page(path.read_text("utf-8"))


@cache
def resolve_link(directory, path):
    return Path(directory, unquote(path)).resolve()


def is_broken(page, address):
    parts = urlsplit(address)
    if parts.scheme or parts.netloc:
        return False
    path = resolve_link(page.parent, parts.path) if parts.path else page
    path = path / "index.html" if path.is_dir() else path
    # Quarto copies a notebook that it cannot match to a page, and links to the copy.
    if not (path.is_file() and path.is_relative_to(SITE)) or path.suffix == ".ipynb":
        return True
    return bool(parts.fragment) and unquote(parts.fragment) not in parse_page(path).anchors


def test_sidebar_lists_every_notebook():
    assert len(set(PAGES)) == len(PAGES), "Two notebooks in a directory differ only in their numbers."
    assert {resolve_link(SITE, address) for address in parse_page(SITE / "index.html").sidebar} == set(PAGES)


def test_links_and_anchors_resolve():
    broken = [
        f"{page.relative_to(SITE)}: {address}"
        for page in PAGES
        for address in parse_page(page).links | parse_page(page).loads
        if is_broken(page, address)
    ]
    assert not broken, "\n".join(broken)


def test_pages_load_no_remote_resources():
    assert not {address for page in PAGES for address in parse_page(page).loads if urlsplit(address).netloc}
    remote = re.compile(r"""(url\(|@import)\s*["']?(https?:)?//""")
    assert not [sheet.name for sheet in SITE.rglob("*.css") if remote.search(sheet.read_text("utf-8"))]
