# Build it with scripts/site.
site_name: gatherd
docs_dir: build/site-source
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  anchors: warn
  absolute_links: warn
  omitted_files: warn
  unrecognized_links: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: white}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: black}

markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
hooks: [docs/site/reference.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [client/python]
          options:
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_overloads: false

nav:
  - gatherd: README.md
  - Start:
      - docs/tutorial.md
      - docs/recipes.md
      - docs/installing.md
  - Record a job:
      - docs/exec.md
      - docs/migrating.md
      - docs/sdk.md
      - docs/adapters.md
      - docs/models.md
      - docs/tensors.md
      - docs/launching.md
      - docs/relays.md
  - Get answers:
      - docs/looking.md
      - docs/watching.md
      - docs/verdicts.md
      - docs/nccl.md
      - docs/time.md
      - docs/troubleshooting.md
  - Reference:
      - docs/api.md
      - docs/commands.md
      - docs/record.md
      - docs/failures.md
      - docs/secrets.md
      - docs/performance.md
      - docs/glossary.md
      - CHANGELOG.md
  - Contribute:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/testing.md
      - proto/README.md
