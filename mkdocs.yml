# `make docs` builds the manual into build/site. Paths under `nav` start at the repository's root:
# see tools/mkdocs_hooks.py.
site_name: ntk-vs-finite
site_dir: build/site
use_directory_urls: false  # The pages then open straight from the disk.
hooks: [tools/mkdocs_hooks.py]
watch: [README.md, BUILD.md, CHANGELOG.md, ntk_vs_finite]

strict: true  # A warning fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # Nothing is fetched from another host.
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # As GitHub does.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            show_symbol_type_heading: true
            filters: ["!^_"]

nav:
  - Home: README.md
  - A first answer:
      - BUILD.md
      - docs/quick-start.md
  - Guides:
      - docs/guides/report.md
      - docs/guides/own-module.md
      - docs/guides/mup.md
      - docs/guides/coordinate-check.md
      - docs/guides/text.md
      - docs/guides/sweeps.md
      - docs/guides/rate-transfer.md
      - docs/guides/checkpoints.md
      - docs/guides/paper.md
      - docs/guides/large-data.md
      - docs/guides/clusters.md
      - examples/README.md
  - Concepts:
      - docs/concepts/overview.md
      - docs/concepts/limits.md
      - docs/concepts/sampled-limits.md
      - docs/concepts/quantities.md
      - docs/concepts/glossary.md
  - Reference:
      - docs/reference/config.md
      - docs/reference/data.md
      - docs/reference/layers.md
      - docs/reference/training.md
      - docs/reference/run-folder.md
      - docs/reference/api.md
      - docs/reference/docstrings.md
      - CHANGELOG.md
      - docs/architecture.md
  - Evidence:
      - docs/evidence/validation.md
      - docs/evidence/performance.md
      - docs/papers/shwartz-ziv-alemi.md
      - docs/papers/lan-barner.md
