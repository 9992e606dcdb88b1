"""The scores of other policies on a run's task, which `eval` leaves for the report."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from tolman.storage.files import read_json, write_atomically
from tolman.storage.run_folder import RunFolder


class Baseline(BaseModel, allow_inf_nan=False):
    mean: float
    standard_error: float | None = None
    info: dict[str, float] = {}


def read_baselines(run: RunFolder) -> dict[str, Baseline]:
    if not run.baselines.exists():
        return {}
    return read_json(run.baselines, dict[str, Baseline], "Delete it.")


def keep_baselines(run: RunFolder, scores: Mapping[str, Mapping[str, Any]]) -> None:
    every = read_baselines(run) | {name: Baseline(**score) for name, score in scores.items()}
    text = json.dumps({name: each.model_dump() for name, each in every.items()})
    write_atomically(run.baselines, text.encode())
