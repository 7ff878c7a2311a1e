site_name: surestep
site_dir: build/site
strict: true
theme: readthedocs
nav:
  - Which method: which-method.md
  - Tables:
      - worked-example.md
      - formulas.md
      - uncertainty.md
      - effects.md
      - absorbed.md
      - linear-models.md
      - command-line.md
      - tables.md
      - model-file.md
      - linear-benchmarks.md
  - Networks:
      - pytorch.md
      - devices.md
      - trainers.md
      - jax.md
      - network-benchmarks.md
  - Oracles:
      - methods.md
      - oracle-defaults.md
      - theory.md
  - distributed-training.md
  - distributed.md
  - The papers:
      - papers.md
      - paper-networks.md
  - reference.md
  - contributing.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - toc
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false}
            heading_level: 3
            filters: ["!^_"]
            show_bases: false
            show_source: false
            show_if_no_docstring: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: false
            members_order: source
