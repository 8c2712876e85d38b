# After scripts/setup: .venv/bin/pre-commit install
# The hooks are the project's own scripts, so that they cannot differ from CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: formats and quick linters
        entry: scripts/lint --quick
        language: system
        pass_filenames: false
        stages: [pre-commit]
      - id: lint-all
        name: mypy and clang-tidy too
        entry: scripts/lint
        language: system
        pass_filenames: false
        stages: [manual]
