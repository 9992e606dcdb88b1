"""Evaluated episodes as a CSV file, with a row for each step."""

import csv
import io
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from tolman.envs.info import Info, flatten
from tolman.envs.vector import VectorEnvs
from tolman.experience import Action
from tolman.maths.trees import take
from tolman.spaces.team import Team, TeamLayout
from tolman.storage.files import make_folder, replacing

_LONGEST_ARRAY = 1024  # a larger one is a picture
_STARTS_OF_FORMULAS = "=", "+", "-", "@", "\t", "\r"


class Transcript:
    def __init__(self, team: Team | None) -> None:
        self._team = team
        self._team_layout: TeamLayout | None = None  # made at the first step
        self._columns: dict[str, int] = {}  # as they first appear
        self._rows: dict[int, list[tuple[str, int]]] = defaultdict(list)  # text, and its cells
        self._before: list[Info] = []

    def begin_step(self, envs: VectorEnvs, chosen: Action) -> None:
        """Now, since an environment may overwrite the observation that it has given."""
        if self._team is None:
            actions = envs.layout.actions.each(chosen)
        else:
            team = self._team_layout = self._team_layout or TeamLayout(self._team, envs.layout)
            actions = [
                team.to_env(take(chosen, team.streams(env)), team.alive(envs.percept, env))
                for env in range(envs.num_envs)
            ]
        self._before = [
            flatten({"observation": observation, "action": action}, "", _LONGEST_ARRAY)
            for observation, action in zip(envs.observations, actions, strict=True)
        ]

    def end_step(
        self, envs: VectorEnvs, episode: np.ndarray, active: np.ndarray, *outcome: np.ndarray
    ) -> None:
        """All are [B]. The `outcome` is the rewards, where terminated, and where ended."""
        size = envs.layout.team_size
        reward, terminated, ended = (part.reshape(-1, size) for part in outcome)
        for env in np.flatnonzero(active[::size]).tolist():
            rows, is_terminal = self._rows[number := episode[env * size]], terminated[env].all()
            values = {"episode": number, "step": len(rows), **self._before[env]}
            values |= {"reward": reward[env].sum(), "terminated": int(is_terminal)}
            values["truncated"] = int(ended[env, 0] and not is_terminal)
            values |= {f"info.{name}": value for name, value in envs.infos[env].items()}
            for name in values:
                self._columns.setdefault(name, len(self._columns))
            rows.append((_line([values.get(n, "") for n in self._columns]), len(self._columns)))

    def write(self, path: Path) -> None:
        make_folder(path.parent)
        with replacing(path) as file:
            file.write(f"{_line(list(self._columns))}\r\n".encode(errors="replace"))
            for text, cells in (row for _, rows in sorted(self._rows.items()) for row in rows):
                padding = "," * (len(self._columns) - cells)
                file.write(f"{text}{padding}\r\n".encode(errors="replace"))


def _line(cells: list[Any]) -> str:
    """A leading apostrophe keeps a spreadsheet from running the environment's text."""
    csv.writer(line := io.StringIO()).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_STARTS_OF_FORMULAS) else cell
        for cell in cells
    )
    return line.getvalue().removesuffix("\r\n")
