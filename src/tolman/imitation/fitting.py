"""Fits a predictor to a recording, and calibrates it on expert play that it has not seen."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.errors import SettingError
from tolman.imitation.recording import Play, Recording
from tolman.maths.compiling import jit
from tolman.maths.moments import Moments
from tolman.networks.model import Model, TrainState
from tolman.networks.predictor import Forecaster, Predictor
from tolman.networks.preprocessing import Normalizer
from tolman.paths import user_path
from tolman.pretrained import encoders
from tolman.settings.schema import Settings
from tolman.settings.values import validate
from tolman.storage.checkpoint import CheckpointWriter
from tolman.storage.run_folder import RunFolder
from tolman.stored_names import by_name

_HELD_OUT = 0.2
_FORESEEN = 0.9  # the share of the expert's held-out steps whose error is below the threshold
_STEPS, _SEQUENCES = 16, 16  # of a batch
_LEARNING_RATE = 3e-3
_LEAST_ERRORS = 20


class Fit(NamedTuple):
    """On held-out steps. The errors are medians."""

    threshold: float
    expert_error: float
    random_error: float
    random_foreseen: float  # the share of random steps that would be rewarded
    auc: float  # the chance that a random step's error exceeds an expert step's


def fit_predictor(recording: Path, out: Path, size: int, updates: int, seed: int) -> Fit:
    (target := RunFolder(out)).check_unused()
    recorded = Recording(user_path(recording))
    expert, random = recorded.play("expert"), recorded.play("random")
    split = round((1 - _HELD_OUT) * len(expert.cut))
    seen, held_out = (Play(*(a[rows] for a in expert)) for rows in np.s_[:split, split:])
    if min(np.count_nonzero(~play.cut) for play in (seen, held_out, random)) < _LEAST_ERRORS:
        raise SettingError(
            f"{recording} has too few steps that neither start an episode nor have a reward. Only "
            "those are predicted, so imitation needs a task whose rewards are sparse."
        )
    predictor = _train(seen, size, updates, np.random.default_rng(seed))
    of_expert, of_random = _errors(predictor, held_out), _errors(predictor, random)
    threshold = np.array(np.quantile(of_expert, _FORESEEN), np.float32)
    # A deterministic task repeats its errors, and those at the quantile must count as foreseen.
    threshold *= np.float32(1.01)

    spec = replace(recorded.encoder_spec, predictor_size=size)
    weights = recorded.weights._replace(predictor=predictor._replace(threshold=threshold))
    medians = float(np.median(of_expert)), float(np.median(of_random))
    foreseen = float((of_random < threshold).mean())
    fit = Fit(float(threshold), *medians, foreseen, area_under_curve(of_expert, of_random))
    with CheckpointWriter(target.path) as writer:
        encoder = encoders.describe(spec, writer.add("encoder", by_name(weights)).name)
        writer.commit("predictor", {"encoder": encoder, "fit": fit._asdict()})
    return fit


def area_under_curve(low: np.ndarray, high: np.ndarray) -> float:
    """The chance that one of `high` exceeds one of `low`, with a tie as a half."""
    ranks = [np.searchsorted(np.sort(low), high, side) for side in ("left", "right")]
    return float(np.mean(ranks) / len(low))


def _train(play: Play, size: int, updates: int, rng: np.random.Generator) -> Predictor:
    moments = Moments(play.features.mean(0), play.features.var(0))
    build = partial(Forecaster, play.features.shape[1], size)
    model, unset = (
        Model("forecaster", build, validate(Settings, {"max_grad_norm": 1})),
        np.zeros(()),
    )
    carry = np.zeros((_SEQUENCES, 2 * size), np.float32)

    @partial(jit, donate_argnums=0)
    def update(state: TrainState, features: Array, cut: Array, learning_rate: Array) -> TrainState:
        def loss(network: Forecaster) -> tuple[Array, None]:
            errors, _ = Predictor(network, moments, unset).errors(features, cut, carry)
            return jnp.where(cut, 0, errors).mean(), None

        return model.step(state, loss, learning_rate)[0]

    state = TrainState({"forecaster": model.init(rng)}, {}, Normalizer(None, ()), unset, unset)
    for rate in np.linspace(_LEARNING_RATE, 0, updates, endpoint=False, dtype=np.float32):
        rows = np.arange(_STEPS)[:, None] + rng.integers(len(play.cut) - _STEPS, size=_SEQUENCES)
        cut = play.cut[rows]
        cut[0] = True
        state = update(state, play.features[rows], cut, rate)
    return Predictor(model.online(jax.device_get(state)), moments, unset)


def _errors(predictor: Predictor, play: Play) -> np.ndarray:
    """Of the steps that can be foreseen, as an apprentice's frozen encoder would find them."""
    cut = np.concatenate([[True], play.cut[1:]])
    carry = np.zeros((1, 2 * predictor.network.lstm.width), np.float32)
    errors, _ = jit(Predictor.errors)(predictor, play.features[:, None], cut[:, None], carry)
    return np.array(np.asarray(errors)[~cut, 0])
