"""The presets and their settings, as text."""

import json
import textwrap

from tolman.settings.presets import Inputs, find_preset, preset_names
from tolman.settings.schema import QSettings


def list_presets() -> str:
    names = preset_names()
    width = max(map(len, names))
    return "\n".join(f"{name:<{width}}  {find_preset(name).description}" for name in names)


def describe_preset(name: str) -> str:
    """TOML, which `--config` reads, for the preset's first kind of observation."""
    preset = find_preset(name)
    kinds: dict[str, list[Inputs]] = {
        "vectors": ["vectors"],
        "images": ["images", "atari"],
        "any": ["vectors", "images", "atari"],
    }
    first, *others = kinds[preset.needs]
    values = {k: preset.resolve(k, preset.steps, {}).model_dump() for k in (first, *others)}
    lines = [f"# {preset.description}", f"# The values are those for {first}, at this budget."]
    lines += [f'preset = "{preset.name}"', f"steps = {preset.steps}"]
    for setting, field in QSettings.model_fields.items():
        value = values[first][setting]
        notes = [
            f"{kind}: {json.dumps(values[kind][setting])}"
            for kind in others
            if values[kind][setting] != value
        ]
        comment = textwrap.wrap(field.description or "", 96)
        lines += ["", *(f"# {line}" for line in comment)]
        lines.append(
            f"{setting} = {json.dumps(value)}" + (f"  # {', '.join(notes)}" if notes else "")
        )
    return "\n".join(lines)
