"""MkDocs' hooks: they add the repository's other pages to the site, and fill in the references."""

import json
import re
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File

from tolman.algorithms import BUILT_IN
from tolman.cli.app import app
from tolman.settings.regimes import OffPolicySettings
from tolman.settings.schema import Settings

ROOT = Path(__file__).parent.parent
_SCHEMAS = {"all": Settings, "replay": OffPolicySettings, **BUILT_IN}
_OUTSIDE = {"index.md": "README.md", "contributing.md": "CONTRIBUTING.md"}


def on_files(files: Any, config: Any) -> None:
    for page, source in _OUTSIDE.items():
        text = (ROOT / source).read_text("utf-8").replace("](docs/", "](")
        text = text.replace("](CONTRIBUTING.md", "](contributing.md")
        files.append(File.generated(config, page, content=text))
    for script in filter(Path.is_file, (ROOT / "examples").iterdir()):
        files.append(File.generated(config, f"examples/{script.name}", abs_src_path=str(script)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = markdown.replace("](../examples/", "](examples/")
    markdown = re.sub(r"<!-- settings: (\w+) -->", lambda found: _settings(found[1]), markdown)
    return re.sub("<!-- commands -->", lambda _: _commands(), markdown)


def _settings(name: str) -> str:
    """Without those that an earlier table has."""
    schema, rows = _SCHEMAS[name], ["| Setting | Default | Meaning |", "|---|---|---|"]
    shared = (base for base in (Settings, OffPolicySettings) if base in schema.__mro__[1:])
    earlier, defaults = {key for base in shared for key in base.model_fields}, schema.defaults()
    for key, field in schema.model_fields.items():
        if key not in earlier:
            meaning = (field.description or "").replace("|", "\\|")
            rows.append(f"| `{key}` | `{json.dumps(defaults[key])}` | {meaning} |")
    return "\n".join(rows)


def _commands() -> str:
    group: Any = typer.main.get_command(app)
    helps = {
        name: command.get_help(typer.Context(command, info_name=f"tolman {name}"))
        for name, command in group.commands.items()
    }
    return "\n".join(f"## {name}\n\n```text\n{text}\n```\n" for name, text in helps.items())
