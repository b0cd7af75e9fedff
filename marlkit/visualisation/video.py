"""Video recording, as GIF or MP4."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from marlkit.acting.evaluation import generate_steps
from marlkit.errors import MarlkitError, require, warn
from marlkit.interfaces import Env, Policy
from marlkit.storage import checksums
from marlkit.storage.atomic_write import write_files

Frame = NDArray[np.uint8]  # [height, width, 3]
Encoder = Callable[[Iterable[Frame], int], bytes]  # takes the frames and the frames per second

DEFAULT_FPS = 20
DEFAULT_STEPS = 200
MAX_GIF_FRAMES = 1500  # encode_gif buffers every frame in memory
_PALETTE_SIZE = 63  # a 64th, transparent entry marks unchanged pixels
_PALETTE_SAMPLE_FRAMES = 12
_MIN_CLIP_FRAMES = 10
_CLIP_TIME_FRACTION = 0.01  # of the run's training time, excluding encoding


class RenderUnsupportedError(MarlkitError):
    """`Env.render` returned None."""


def render_frame(env: Env, **options: Any) -> Frame:
    """Render env 0 of the batch."""
    frame = env.render(0, **options)
    if frame is None:
        raise RenderUnsupportedError(
            f"This env cannot be rendered: {type(env).__name__}.render() returns None"
        )
    return np.array(frame)  # a copy, since the env may reuse its frame buffer


def encode_gif(frames: Iterable[Frame], fps: int = DEFAULT_FPS) -> bytes:
    """Encode with one palette and no dithering, so that a frame stores only changed pixels."""
    buffered_frames = list(frames)
    palette = _build_palette(buffered_frames)
    first_image, *other_images = (
        Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in buffered_frames
    )
    gif_buffer = io.BytesIO()
    first_image.save(
        gif_buffer,
        "GIF",
        save_all=True,
        append_images=other_images,
        palette=bytes(palette.getpalette() or ()),
        optimize=True,
        duration=1000 / fps,
        loop=0,
        comment=checksums.PLACEHOLDER,
    )
    return checksums.embed_checksum(gif_buffer.getvalue())


def _build_palette(frames: Sequence[Frame]) -> Image.Image:
    sampled_pixels = np.vstack(frames[:: 1 + len(frames) // _PALETTE_SAMPLE_FRAMES])
    return Image.fromarray(sampled_pixels).quantize(_PALETTE_SIZE, Image.Quantize.FASTOCTREE)


def encode_mp4(frames: Iterable[Frame], fps: int = DEFAULT_FPS) -> bytes:
    """Encode as H.264, streaming the frames to ffmpeg."""
    from imageio_ffmpeg import write_frames

    remaining_frames = iter(frames)
    first_frame = next(remaining_frames)
    height, width, _ = first_frame.shape
    with TemporaryDirectory() as directory:
        path = Path(directory, "match.mp4")
        ffmpeg_writer = write_frames(
            path,
            (width, height),
            fps=fps,
            macro_block_size=2,  # H.264 needs even sizes; the default of 16 would rescale more
            output_params=["-metadata", f"comment={checksums.PLACEHOLDER}"],
        )
        with closing(ffmpeg_writer):
            ffmpeg_writer.send(None)
            for frame in chain([first_frame], remaining_frames):
                ffmpeg_writer.send(frame.tobytes())
        content = path.read_bytes()
    # `write_frames` ignores ffmpeg's exit status. ffmpeg writes the metadata last.
    require(checksums.PLACEHOLDER.encode() in content, "ffmpeg failed to complete the MP4 file")
    return checksums.embed_checksum(content)


def get_encoder(path: Path) -> Encoder:
    """Return the encoder for the suffix of `path`."""
    encoders: dict[str, Encoder] = {".gif": encode_gif, ".mp4": encode_mp4}
    suffix = path.suffix.lower()
    require(suffix in encoders, f"{path} should end in .gif or .mp4")
    require(
        suffix != ".mp4" or find_spec("imageio_ffmpeg"),
        'MP4 needs the video extra: pip install "marlkit[video]"',
    )
    return encoders[suffix]


def record_final_video(
    env: Env, policies: Sequence[Policy], run_seconds: float, path: Path
) -> bool:
    """Record a GIF for 1% of `run_seconds`, and return whether `path` was written.

    Errors become warnings, so that a recording failure never fails the run.
    """
    deadline = perf_counter() + _CLIP_TIME_FRACTION * run_seconds

    def generate_frames() -> Iterator[Frame]:
        steps = islice(generate_steps(env, policies), DEFAULT_STEPS)
        for frame_count, _ in enumerate(steps, start=1):
            yield render_frame(env)
            if frame_count >= _MIN_CLIP_FRAMES and perf_counter() > deadline:
                return

    if type(env).render is Env.render:  # skip the reset, which may relaunch an external process
        return False
    try:
        write_files({path: encode_gif(generate_frames())})
    except RenderUnsupportedError:
        return False
    except Exception as error:
        warn(f"The run is complete, but its clip could not be recorded: {error}")
        return False
    return True
