site_name: mercer
site_description: Exact, fast kernel support vector machines, with a certificate of optimality
strict: true
use_directory_urls: false # so that the site can be read from a folder
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from elsewhere
extra_css: [theme/extra.css]
exclude_docs: |
  *.py
  __pycache__/
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            extensions: [docs/theme/docstrings.py]
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            members_order: [__all__, source]
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Start here: index.md
  - installing.md
  - when-not.md
  - Tutorials:
      - tutorials/table.md
      - tutorials/intents.md
      - tutorials/molecules.md
      - tutorials/alarm.md
      - tutorials/million-rows.md
      - tutorials/lecture.md
  - Train a model:
      - estimators.md
      - tuning.md
      - kernels.md
      - pictures.md
  - Make decisions:
      - validation.md
      - thresholds.md
      - conformal.md
      - multi-output.md
      - explaining.md
  - Work from files:
      - command.md
      - tables.md
  - Switch to mercer:
      - migrating.md
      - libsvm.md
  - Store and deploy:
      - model-files.md
      - compression.md
      - onnx.md
  - Go faster and larger:
      - nystroem.md
      - performance.md
      - scaling.md
  - Look things up:
      - api.md
      - architecture.md
