"""The errors that a user can cause. Each message names the cause and the fix."""

import logging
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches


class TolmanError(Exception):
    """Base of every error that a user's mistake raises."""


class SettingError(TolmanError):
    """An unknown or unsuitable preset, setting or argument."""


class SpaceError(TolmanError):
    """A space that Tolman cannot work with, or one that does not fit the agent."""


class EnvError(TolmanError):
    """An environment that cannot be made, or that gave invalid data."""


class DataError(TolmanError, ValueError):
    """Logged data that cannot be learnt from."""


class UsageError(TolmanError):
    """Calls made in an order that has no meaning."""


class StorageError(TolmanError):
    """A file or folder that is missing, damaged, taken or not writable."""


class DivergenceError(TolmanError):
    """Learning has produced values that are not finite."""


class ClusterError(TolmanError):
    """Ray is missing, a cluster cannot be reached, or its workers cannot run."""


class ExportError(TolmanError):
    """An agent that ONNX cannot express, or whose export does not act as it does."""


class Warnings:
    """For what goes on working, but may be wrong. Each topic is told of once."""

    def __init__(self) -> None:
        self.told: set[str] = set()

    def once(self, topic: str, text: str) -> None:
        if topic not in self.told:
            self.told.add(topic)
            logging.getLogger("tolman").warning(text)


def diverged(step: int) -> DivergenceError:
    return DivergenceError(
        f"At step {step:,} the network's outputs are no longer finite. Train with a lower "
        "learning_rate, or with normalize=true and normalize_rewards=true."
    )


def stands_for_code(name: str) -> SettingError:
    return SettingError(
        f"{name}='custom' stands for your own {name}: pass that, or name it as file.py:name."
    )


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known name; else nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    typed = name.lower()

    def nearness(other: str) -> tuple[float, int]:
        """Of two that are as near, the one with more letters in their places is the likelier."""
        return SequenceMatcher(None, other, typed).ratio(), sum(map(str.__eq__, other, typed))

    near = get_close_matches(typed, by_lower_case, cutoff=0.5)
    return f" Did you mean '{by_lower_case[max(near, key=nearness)]}'?" if near else ""
