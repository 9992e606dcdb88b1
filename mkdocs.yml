site_name: Tolman
site_description: Deep reinforcement learning on JAX
site_dir: build/site
strict: true
hooks: [docs/site_hooks.py]
exclude_docs: |
  /site_hooks.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            filters: ["!^_"]
nav:
  - index.md
  - Tutorial: tutorial.md
  - How to:
      - Your own environment: environments.md
      - Set a budget: budgets.md
      - Evaluate and fine-tune: workday.md
      - When it does not learn: understanding.md
      - Use it from Python: python.md
      - Games and self-play: games.md
      - Multi-agent teams: teams.md
      - Logs and demonstrations: offline.md
      - Networks for images: encoders.md
      - Imitation from observations: imitation.md
      - Trading: trading.md
      - Export to ONNX: export.md
      - Drive it from any language: serve.md
      - Distributed training and sweeps: workers.md
      - Recover a stopped run: recovery.md
      - Write your own algorithm: extending.md
      - Come from Stable-Baselines3: sb3.md
  - Algorithms:
      - Presets: presets.md
      - Q-learning (DQN): q-learning.md
      - SAC: sac.md
      - DDPG and TD3: ddpg.md
      - Policy gradients (PPO): policy-gradients.md
      - IQL and cloning: iql.md
      - Hyperparameters: settings.md
  - Reference:
      - API: reference-api.md
      - Commands: reference-commands.md
      - Settings: reference-settings.md
      - Runs and files: files.md
      - Benchmarks: benchmarks.md
      - Changelog: upgrading.md
      - Architecture: architecture.md
      - Contributing: contributing.md
