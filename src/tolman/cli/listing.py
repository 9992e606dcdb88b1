"""The presets and their settings, as text."""

import json
import textwrap

from tolman.settings.presets import find_preset, preset_names
from tolman.settings.schema import QSettings


def list_presets() -> str:
    names = preset_names()
    width = max(map(len, names))
    return "\n".join(f"{name:<{width}}  {find_preset(name).description}" for name in names)


def describe_preset(name: str) -> str:
    """TOML, which `--config` reads. What depends on the observations or the budget is a comment."""
    preset = find_preset(name)
    kinds = preset.kinds
    values = {kind: preset.resolve(kind, preset.steps, {}).model_dump() for kind in kinds}
    extremes = [preset.resolve(kind, n, {}).model_dump() for kind in kinds for n in (1, 10**9)]
    lines = [f"# {preset.description}", f'preset = "{preset.name}"', f"steps = {preset.steps}"]
    for setting, field in QSettings.model_fields.items():
        lines += ["", *(f"# {line}" for line in textwrap.wrap(field.description or "", 96))]
        shown = {kind: json.dumps(values[kind][setting]) for kind in kinds}
        line = f"{setting} = {shown[kinds[0]]}"
        linked = [setting, "target"] if setting in ("tau", "target_every") else [setting]
        if any(len({resolved[name] for resolved in extremes}) > 1 for name in linked):
            notes = ", ".join(f"{kind}: {value}" for kind, value in shown.items())
            line = f"# {line}  (at this budget, {notes})"
        lines.append(line)
    return "\n".join(lines)
