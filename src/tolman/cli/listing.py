"""The presets and their settings, as text."""

import json
import textwrap

from tolman.cli.words import aligned
from tolman.presets import find_preset, preset_names
from tolman.settings.requirements import Situation


def list_presets() -> str:
    return "\n".join(aligned([(name, find_preset(name).description) for name in preset_names()]))


def describe_preset(name: str) -> str:
    """TOML, which `--config` reads. What depends on the situation or the budget is a comment."""
    preset = find_preset(name)
    situations = preset.situations
    values = {each: preset.resolve(each, preset.steps, {}).model_dump() for each in situations}
    extremes = [preset.resolve(each, n, {}).model_dump() for each in situations for n in (1, 10**9)]
    lines = [f"# {preset.description}", f'preset = "{preset.name}"', f"steps = {preset.steps}"]
    for setting, field in preset.schema.model_fields.items():
        lines += ["", *(f"# {line}" for line in textwrap.wrap(field.description or "", 96))]
        shown: dict[str, Situation] = {}  # each value, with the plainest situation that has it
        for situation in situations:
            shown.setdefault(json.dumps(values[situation][setting]), situation)
        line = f"{setting} = {next(iter(shown))}"
        linked = [setting, "target"] if setting in ("tau", "target_every") else [setting]
        if any(len({resolved[name] for resolved in extremes}) > 1 for name in linked):
            notes = ", ".join(f"{situation}: {value}" for value, situation in shown.items())
            line = f"# {line}  (at this budget, {notes})"
        lines.append(line)
    return "\n".join(lines)
