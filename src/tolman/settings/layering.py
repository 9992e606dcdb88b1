"""How the settings that a user gives go over a preset's, and which of them have no effect."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from tolman.settings.requirements import Requirement, Situation
from tolman.settings.values import Strict, read_flag

_FOR_PICTURES = {
    *("network", "convs", "conv_init", "encoder", "predictor", "pretrained", "stacked", "motion"),
    *("grey", "crop", "frame_size", "random_shift", "past_actions"),
}
_LEAST_IN_A_CONFIG = 35  # settings: fewer than any release lists, and more than anyone types
_USUAL = {  # for an optimiser that takes the place of a preset's
    "adam": {"momentum": 0.0, "rms_decay": 0.999, "optimizer_eps": 1e-8},
    "sgd": {"momentum": 0.0},
    "rmsprop": {"momentum": 0.0, "rms_decay": 0.99, "optimizer_eps": 1e-8},
    "graves": {"momentum": 0.0, "rms_decay": 0.95, "optimizer_eps": 1e-4},
}


class Layered(Strict):
    """The base of `Settings`. An algorithm's settings extend these rules to their own fields."""

    requirements: ClassVar[tuple[Requirement, ...]] = ()

    @classmethod
    def layered(cls, base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """`given` over `base`, with what they imply where `base` would undo or distort them."""
        implied: dict[str, Any] = {}
        if given.get("predictor") or given.get("encoder"):
            implied |= {"encoder": "", "predictor": ""}
        if "eval_episodes" in given and not cls.is_config(given):
            implied["final_episodes"] = 0
        if given.get("optimizer") not in (None, base.get("optimizer", given.get("optimizer"))):
            implied |= _USUAL.get(str(given["optimizer"]), {})
        merged = SimpleNamespace(**{**cls.defaults(), **base, **given})
        asked = {
            name for name in given if not cls.is_config(given) or given[name] != base.get(name)
        }
        for names, _, holds, selects in cls._every_requirement():
            is_open = selects and all(name in base and name not in given for name in selects)
            if is_open and asked.intersection(names.split()) and not holds(merged):
                implied |= selects
        return {**base, **implied, **given}

    @classmethod
    def is_config(cls, given: Collection[str]) -> bool:
        """A written config lists most settings, so those at the preset's values ask for nothing."""
        return len(given) >= _LEAST_IN_A_CONFIG

    @classmethod
    def for_own_network(cls) -> dict[str, Any]:
        """What a preset leaves to a user's network."""
        return {"hidden": (), "motion": 0}

    @classmethod
    def complete(cls, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """A preset's `values`, fitted to each other as far as they are not `given`."""
        # A preset's choice of IMPALA would make whole stages of what the user meant as layers.
        is_plain = (
            values.get("network") == "impala" and given.get("convs") and "network" not in given
        )
        grids = {"categorical_grids": cls.reads_grids(values, given)}
        return dict(values) | grids | ({"network": "auto"} if is_plain else {})

    @classmethod
    def reads_grids(cls, values: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
        """What `categorical_grids` comes to, with a preset's `values`."""
        if "categorical_grids" in given:
            return read_flag("categorical_grids", given["categorical_grids"])
        return bool(values.get("categorical_grids")) and all(
            given.get(n) is None for n in _FOR_PICTURES
        )

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        optional = {name: each for name, each in cls.model_fields.items() if not each.is_required()}
        return {
            name: each.get_default(call_default_factory=True) for name, each in optional.items()
        }

    def without_effect(
        self, names: Iterable[str], situation: Situation
    ) -> Iterator[tuple[str, str]]:
        """Those of `names` that change nothing here, each with what it needs."""
        known = SimpleNamespace(**situation._asdict() | dict(self))
        known.is_encoded = known.encoder or known.predictor
        for name in names:
            unmet = (r for r in self._every_requirement() if not r.holds(known))
            if needs := [r.needs for r in unmet if name in r.names.split()]:
                yield name, " and ".join(needs)

    @classmethod
    def _every_requirement(cls) -> list[Requirement]:
        return [each for base in cls.__mro__ for each in vars(base).get("requirements", ())]
