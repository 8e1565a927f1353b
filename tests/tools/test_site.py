"""What MkDocs cannot check: that the manual leaves out no public class and no page."""

import pathlib
import re

import ntk_vs_finite

ROOT = pathlib.Path(__file__).parents[2]


def test_the_generated_reference_lists_every_public_class():
    page = (ROOT / "docs/reference/docstrings.md").read_text()
    listed = set(re.findall(r"^::: ntk_vs_finite\.(\w+)$", page, re.MULTILINE))
    assert {name for name in ntk_vs_finite.__all__ if name[0].isupper()} <= listed


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w/-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked == {page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")}
