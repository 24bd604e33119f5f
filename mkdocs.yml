# `make docs` builds the site into site/. tools/docs_site.py adds the reference's pages.
site_name: cuepool
site_description: Run many jobs against something that cannot take them all at once.
strict: true
use_directory_urls: false
hooks: [tools/docs_site.py]
watch: [src]

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.indexes, content.code.copy, search.highlight]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [tools/docs_site.py:AsImported]
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_section_style: list

nav:
  - Home: index.md
  - tutorial.md
  - guide.md
  - How to:
      - how-to/label-rows.md
      - how-to/crawl.md
      - how-to/guard-a-service.md
      - how-to/slow-tail.md
      - how-to/cap-spending.md
      - how-to/cache.md
      - how-to/testing.md
  - Topics:
      - pacing.md
      - http.md
      - outages.md
      - any-key.md
      - journal.md
      - batches.md
      - streams.md
      - service.md
      - sharing.md
      - executors.md
      - blocking.md
      - watching.md
      - migrating.md
      - guarantees.md
      - benchmarks.md
  - Reference:
      - reference.md
  - For maintainers:
      - architecture.md
      - adaptive.md
      - journal-format.md
      - store-format.md
