"""Trading one instrument on the prices in a file."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from tolman.errors import EnvError, SettingError
from tolman.settings.values import Size, Strict, validate
from tolman.tasks.prices import read_prices

HOLD, BUY, SELL = range(3)
_BARS_SEEN = 10
_WINDOWS = (10, 50)  # of the short and the long mean; the long one also measures volatility
_FEWEST_STEPS = 5  # in either period
_LIMIT = 10.0  # of an observation, in volatilities

Floats = NDArray[np.float64]
Observation = NDArray[np.float32]


class _Terms(Strict):
    period: Literal["train", "test"]
    held_out: Annotated[float, Field(gt=0, lt=1)]
    fee: Annotated[float, Field(ge=0, lt=1)]
    stretch: Size
    # A command line turns a ticker such as 7203 into a number.
    reading: dict[str, Annotated[str, BeforeValidator(str)]]


class Market(gymnasium.Env[Observation, np.int64]):
    """Hold, buy or sell one unit at each close. An illegal trade is masked, and holds.

    A reward is the position times the next change in price, less the fee, in percent of the
    episode's first price. So a return is the profit in percent, at any level of prices.
    """

    def __init__(
        self,
        prices: str | PathLike[str] | None = None,
        period: str = "train",
        held_out: float = 0.2,
        fee: float = 0.001,
        stretch: int = 200,
        column: str | None = None,
        ticker: str | None = None,
        date_order: str | None = None,
        decimal: str | None = None,
    ) -> None:
        if not isinstance(prices, str | PathLike):
            raise EnvError("tolman/Market-v0 needs a file of prices: --env-arg prices=FILE.csv.")
        reading = {"column": column, "ticker": ticker, "date_order": date_order, "decimal": decimal}
        given = {"period": period, "held_out": held_out, "fee": fee, "stretch": stretch}
        given["reading"] = {name: value for name, value in reading.items() if value is not None}
        try:
            terms = validate(_Terms, given)
        except SettingError as error:
            raise EnvError(str(error)) from None
        bars = read_prices(Path(prices), **terms.reading).bars
        self._starts, steps = _episodes(len(bars), terms, prices)
        self._close, self._fee = bars[:, 3], terms.fee
        self._shapes, self._trends, self._volatility = _features(bars)
        self._max_episode_steps = steps  # as in TimeLimit, so that evaluation cuts nothing
        self._start = self._now = self._position = 0

        size = _BARS_SEEN * 4 + len(_WINDOWS) + 1
        self.observation_space = gymnasium.spaces.Box(-_LIMIT, _LIMIT, (size,))
        self.action_space = gymnasium.spaces.Discrete(3)
        growth = self._close[self._starts + steps] / self._close[self._starts]
        self.baselines = {"buy-and-hold": 100 * (float(growth.mean()) - 1 - terms.fee)}
        self.episodes_are_identical = len(self._starts) == 1

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._start = self._now = int(self.np_random.choice(self._starts))
        self._position = 0
        return self._observe(), self._info()

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        end = self._start + self._max_episode_steps
        if self._now == end:
            raise EnvError("The episode is over, and later prices are not its own. Call `reset`.")
        price, next_price = self._close[self._now : self._now + 2]
        trades = int(action) == (SELL if self._position else BUY)
        self._position ^= trades
        profit = self._position * (next_price - price) - trades * self._fee * price
        self._now += 1
        reward = float(100 * profit / self._close[self._start])
        return self._observe(), reward, False, self._now == end, self._info()

    def _observe(self) -> Observation:
        now = self._now
        seen = np.append(self._shapes[now + 1 - _BARS_SEEN : now + 1], self._trends[now])
        scaled = np.clip(seen / self._volatility[now], -_LIMIT, _LIMIT)
        return np.append(scaled, self._position).astype(np.float32)

    def _info(self) -> dict[str, Any]:
        mask = np.array([True, not self._position, self._position], np.int8)
        return {"action_mask": mask, "price": float(self._close[self._now])}


def _episodes(count: int, terms: _Terms, source: object) -> tuple[NDArray[np.int64], int]:
    """The bars at which an episode may start, and its steps. The periods share no bar."""
    split = count - round(count * terms.held_out)
    training, testing = split - 1 - _BARS_SEEN, count - 1 - split
    if min(training, testing) < _FEWEST_STEPS:
        raise EnvError(
            f"{source} has too few rows of prices: {count}, of which held_out={terms.held_out} "
            f"leaves {split} for training and {count - split} for testing. These need at least "
            f"{_BARS_SEEN + _FEWEST_STEPS + 1} and {_FEWEST_STEPS + 1}."
        )
    if terms.period == "test":
        return np.array([split]), testing
    steps = min(terms.stretch, training)
    return np.arange(_BARS_SEEN, split - steps), steps


def _features(bars: Floats) -> tuple[Floats, Floats, Floats]:
    """Of each bar, from it and earlier ones only: its shape [N, 4], trends [N, 2] and volatility.

    They are logarithms of ratios: of the open, high and low to the close, of the close to the one
    before, and of the close to its means.
    """
    close = bars[:, 3]
    change = np.log(close / np.append(close[0], close[:-1]))
    shapes = np.column_stack([np.log(bars[:, :3] / close[:, None]), change])
    # A random walk strays from its mean over n bars by √(n / 3) volatilities.
    trends = [np.log(close / _trailing_mean(close, n)) / np.sqrt(n / 3) for n in _WINDOWS]
    volatility = np.sqrt(_trailing_mean(change**2, _WINDOWS[-1]))
    return shapes, np.column_stack(trends), np.maximum(volatility, 1e-9)


def _trailing_mean(values: Floats, window: int) -> Floats:
    """Over fewer values at the start."""
    sums = np.convolve(values, np.ones(window))[: len(values)]
    return sums / np.minimum(np.arange(len(values)) + 1, window)
