site_name: lightning_rl
site_description: Reinforcement learning on PyTorch Lightning
use_directory_urls: false  # So that the built site also opens from a folder.
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            members: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            docstring_options: {warnings: false}  # Some arguments arrive through **kwargs.

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - from-stable-baselines3.md
      - questions.md
      - troubleshooting.md
      - real-task.md
      - custom-environment.md
      - batched-simulators.md
      - slow-simulators.md
      - pixels.md
      - memory.md
      - entities.md
      - goals.md
      - curricula.md
      - logged-data.md
      - tables.md
      - limits.md
      - estimates.md
      - agents.md
      - self-play.md
      - fighting-games.md
      - experiments.md
      - diagnostics.md
      - devices.md
      - custom-network.md
      - custom-algorithm.md
      - examples.md
  - Algorithms:
      - dqn.md
      - ppo.md
      - sac.md
      - branching-dqn.md
      - Pareto fronts: pareto.md
      - w-learning.md
      - exploration.md
  - Reference:
      - commands.md
      - configs.md
      - combinations.md
      - runs.md
      - lightning.md
      - results.md
      - performance.md
      - glossary.md
      - Python API:
          - api/index.md
          - api/training.md
          - api/algorithms.md
          - api/callbacks.md
          - api/buffers.md
          - api/wrappers.md
          - api/extending.md
  - Design: design.md
