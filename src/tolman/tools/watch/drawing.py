"""Draws moments as the frames of a GIF."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tolman.storage.files import write_atomically
from tolman.tools.watch.playing import Bar, Moment

_HEIGHT, _WIDEST, _PANEL, _MARGIN = 300, 480, 240, 14
_MOST_BARS = 18
_SHORTEST_FRAME = 20  # ms: browsers slow a GIF down that asks for less
_PAPER, _INK, _FAINT, _CHOSEN = "#f6f7f9", "#1d2330", "#b4bcc9", "#1f77b4"


def write_gif(moments: Iterable[Moment], title: str, fps: float, out: Path) -> int:
    """Gives the number of steps that it shows."""
    kept = [moment._replace(picture=_fitted(moment.picture)) for moment in moments]
    sizes = [bar.size for moment in kept for bar in moment.bars]
    # Q-values lie close together, so their bars start just below the lowest of the whole film.
    low, high = {"probability": (0, 1), "action": (-1, 1)}.get(title) or (min(sizes), max(sizes))
    low -= 0.1 * ((high - low) or 1) * (title == "Q-value")
    font = ImageFont.load_default(13)
    width = max(moment.picture.width if moment.picture else 0 for moment in kept)

    def frame(moment: Moment) -> Image.Image:
        image = Image.new("RGB", (width + _PANEL, _HEIGHT), _PAPER)
        if moment.picture is not None:
            image.paste(moment.picture, (0, (_HEIGHT - moment.picture.height) // 2))
        pen, left = ImageDraw.Draw(image), width + _MARGIN
        pen.text((left, 10), title, _INK, font)
        pen.text((left, _HEIGHT - 24), moment.caption, _INK, font)
        _draw_bars(pen, left, moment.bars, (low, high), 0 if title == "action" else low)
        return image.quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)

    first, *rest = map(frame, kept)
    pause = max(round(100 / fps) * 10, _SHORTEST_FRAME)
    first.save(
        gif := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=pause, loop=0
    )
    write_atomically(out, gif.getvalue())
    return len(kept)


def _fitted(picture: Any) -> Image.Image | None:
    if picture is None:
        return None
    planes = np.atleast_3d(picture).astype(np.float32)
    if planes.shape[2] not in (3, 4):
        planes = planes.max(2, keepdims=True).repeat(3, 2)
    image = Image.fromarray(planes[..., :3].clip(0, 255).astype(np.uint8))
    scale = min(_HEIGHT / image.height, _WIDEST / image.width)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    return image.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX)


def _draw_bars(pen: Any, left: int, bars: list[Bar], ends: Any, origin: float) -> None:
    """Of too many, the chosen and the largest."""
    ranked = sorted(range(len(bars)), key=lambda i: (bars[i].is_chosen, bars[i].size))
    shown = [bars[index] for index in sorted(ranked[-_MOST_BARS:])]
    pitch = min((_HEIGHT - 66) // max(len(shown), 1), 26)
    font = ImageFont.load_default(min(pitch - 2, 13))
    labels = [bar.label[-12:] for bar in shown]
    start = left + 8 + max((font.getlength(label) for label in labels), default=0)
    stop = left + _PANEL - 2 * _MARGIN - 52
    for row, (bar, label) in enumerate(zip(shown, labels, strict=True)):
        top, colour = 36 + row * pitch, _CHOSEN if bar.is_chosen else _FAINT
        a, b = sorted(np.interp([origin, bar.size], ends, (start, max(stop, start))))
        pen.rectangle((a, top + 2, b, top + pitch - 3), colour)
        pen.text((left, top + pitch / 2), label, _INK, font, anchor="lm")
        pen.text((left + _PANEL - 2 * _MARGIN, top + pitch / 2), bar.text, _INK, font, anchor="rm")
