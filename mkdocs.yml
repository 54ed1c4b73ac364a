site_name: xla_linalg
theme:
  name: readthedocs
  highlightjs: false  # It would come from the network.

nav:
  - index.md
  - install.md
  - tutorial.md
  - usage.md
  - fuse.md
  - foreach.md
  - from-numpy.md
  - migrating.md
  - failures.md
  - routing.md
  - methods.md
  - training.md
  - jax.md
  - accelerate.md
  - other-arrays.md
  - performance.md
  - performance-gpu.md
  - performance-cpu.md
  - performance-accelerate.md
  - conformance.md
  - cli.md
  - reference.md
  - architecture.md
  - changelog.md

extra_css: [tables.css]

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., backends]
          options:
            preload_modules: [xla_linalg_backends]
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
