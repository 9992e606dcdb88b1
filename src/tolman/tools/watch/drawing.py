"""Draws moments as the frames of a GIF."""

import gzip
import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image, ImageChops, ImageDraw, ImageFont

from tolman.storage.files import replacing
from tolman.tools.watch.playing import Bar, Moment

_HEIGHT, _WIDEST, _PANEL, _MARGIN = 300, 480, 240, 14
_MOST_BARS = 18
_SHORTEST_FRAME = 20  # ms: browsers slow a GIF down that asks for less
_PAPER, _INK, _FAINT, _CHOSEN = "#f6f7f9", "#1d2330", "#b4bcc9", "#1f77b4"


def write_gif(moments: Iterable[Moment], title: str, fps: float, out: Path) -> int:
    """Gives the number of steps that it shows. The film waits on disk until its scale is known."""
    with tempfile.TemporaryFile() as scratch:
        count, width, low, high = 0, 0, math.inf, -math.inf
        with gzip.open(scratch, "wb", compresslevel=1) as spool:
            for moment in moments:
                picture, sizes = _fitted(moment.picture), [bar.size for bar in moment.bars]
                pickle.dump(moment._replace(picture=picture), spool)
                count, width = count + 1, max(width, picture.width if picture else 0)
                low, high = min([low, *sizes]), max([high, *sizes])
        # Q-values lie close together, so their bars start just below the lowest of the whole film.
        low, high = {"probability": (0, 1), "action": (-1, 1)}.get(title) or (low, high)
        low -= 0.1 * ((high - low) or 1) * (title == "Q-value")
        scratch.seek(0)
        with gzip.open(scratch) as spool, replacing(out) as file:
            frames = (_frame(pickle.load(spool), title, width, (low, high)) for _ in range(count))
            file.writelines(_encoded(frames, max(round(100 / fps) * 10, _SHORTEST_FRAME)))
    return count


def _frame(moment: Moment, title: str, width: int, ends: tuple[float, float]) -> Image.Image:
    image, font = Image.new("RGB", (width + _PANEL, _HEIGHT), _PAPER), ImageFont.load_default(13)
    if moment.picture is not None:
        image.paste(moment.picture, (0, (_HEIGHT - moment.picture.height) // 2))
    pen, left = ImageDraw.Draw(image), width + _MARGIN
    pen.text((left, 10), title, _INK, font)
    pen.text((left, _HEIGHT - 24), moment.caption, _INK, font)
    _draw_bars(pen, left, moment.bars, ends, 0 if title == "action" else ends[0])
    return image


def _encoded(frames: Iterable[Image.Image], pause: int) -> Iterator[bytes]:
    """The part of each that has changed. Pillow's `save` would hold them all in memory."""
    before = None
    for frame in frames:
        changed = before and (ImageChops.difference(before, frame).getbbox() or (0, 0, 1, 1))
        box = changed or (0, 0, *frame.size)
        part = frame.crop(box).quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
        if before is None:
            yield from GifImagePlugin.getheader(part, info={"loop": 0})[0]
        yield from GifImagePlugin.getdata(part, box[:2], duration=pause, include_color_table=True)
        before = frame
    yield b";"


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
