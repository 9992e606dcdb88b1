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
  - Start:
      - Installing: installing.md
      - Tutorial: tutorial.md
      - Examples: examples.md
      - From Stable-Baselines3: sb3.md
      - Python interface: python.md
      - Glossary: glossary.md
  - Environments:
      - Your own environment: environments.md
      - Spaces and action masking: spaces.md
      - Vectorized environments: parallel.md
  - Train:
      - Budgets and early stopping: budgets.md
      - Hyperparameters: settings.md
      - Hyperparameter tuning: sweeps.md
      - Evaluation: evaluation.md
      - Troubleshooting: troubleshooting.md
      - Checkpoints and resuming: recovery.md
      - Fine-tuning: fine-tuning.md
      - Distributed training: workers.md
  - Kinds of task:
      - Sparse rewards and HER: sparse-rewards.md
      - Images and pretrained encoders: encoders.md
      - Multi-agent teams: teams.md
      - Games and self-play: games.md
      - Offline RL: offline.md
      - Imitation from observations: imitation.md
      - Trading: trading.md
  - Deploy:
      - Export to ONNX: export.md
      - Other languages: serve.md
  - Algorithms:
      - Presets: presets.md
      - Q-learning (DQN): q-learning.md
      - SAC: sac.md
      - DDPG and TD3: ddpg.md
      - Policy gradients (PPO): policy-gradients.md
      - IQL and behaviour cloning: iql.md
      - Custom networks: custom-networks.md
      - Custom algorithms: extending.md
  - Reference:
      - API: reference-api.md
      - Commands: reference-commands.md
      - Settings: reference-settings.md
      - Files, metrics and limits: files.md
      - Benchmarks: benchmarks.md
      - Changelog: upgrading.md
      - Architecture: architecture.md
      - Contributing: contributing.md
