site_name: surestep
site_dir: build/site
strict: true
theme: readthedocs
nav:
  - Guides:
      - worked-example.md
      - pytorch.md
      - which-method.md
  - Tables:
      - formulas.md
      - uncertainty.md
      - effects.md
      - absorbed.md
      - tables.md
      - distributed.md
      - command-line.md
      - model-file.md
      - linear-models.md
      - linear-benchmarks.md
  - Networks:
      - trainers.md
      - devices.md
      - distributed-training.md
      - jax.md
      - network-benchmarks.md
  - Research:
      - methods.md
      - oracle-defaults.md
      - theory.md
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
