"""Sphinx's settings for `make docs`. Its source is the whole repository, so that links hold."""

import re
from typing import Any

project = html_title = "myops"
root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "docs/*.rst"]
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 3
default_role = "literal"
highlight_language = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
smartquotes = False
html_theme = "furo"
html_show_copyright = False


def add_contents(_app: Any, page: str, source: list[str]) -> None:
    """The sidebar has the pages of the README's last table, in its order."""
    if page == root_doc:
        pages = re.findall(r"^\| \[.*?\]\((docs/.*?)\.\w+\)", source[0], re.MULTILINE)
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "```"])


def keep_stars(*arguments: Any) -> None:
    """In a docstring, a star outside backquotes is only a star."""
    lines = arguments[-1]
    lines[:] = [re.sub(r"(`.*?`)|\*", lambda found: found[1] or r"\*", line) for line in lines]


def setup(app: Any) -> None:
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", keep_stars)
