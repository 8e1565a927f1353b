"""Gives the site the layout of the repository, so that one link works in both.

MkDocs reads only `docs/`, but the manual begins at `README.md`, and it links to other files beside
that folder. With all of them in the site, MkDocs also checks their links.
"""

import pathlib

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files

ROOT = pathlib.Path(__file__).resolve().parents[1]
PUBLISHED = (
    "README.md",
    "BUILD.md",
    "CHANGELOG.md",
    "LICENSE",
    "docs/**/*",
    "examples/*",
    "ntk_vs_finite/**/*.py",
)


@event_priority(100)  # Before the plugins look at the files.
def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Replaces the files that MkDocs found with those of `PUBLISHED`, and keeps the theme's."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path for pattern in PUBLISHED for path in sorted(ROOT.glob(pattern)) if path.is_file()]
    published = [
        File(
            path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, use_directory_urls=False
        )
        for path in paths
    ]
    return Files([*theme, *published])
