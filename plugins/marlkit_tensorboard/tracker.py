"""TensorBoard event files for each marlkit run."""

import json
import textwrap
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marlkit import Tracker, checked, require

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


class TensorBoardTracker(Tracker):
    """Writes scalars and the config to `tensorboard/` in the run directory `folder`.

    `name` and `group` are unused: TensorBoard names a run by its path.
    """

    @checked
    def __init__(
        self,
        folder: Path,
        config: dict[str, Any] | None = None,
        name: str | None = None,
        group: str | None = None,
    ) -> None:
        require(
            find_spec("tensorboard"),
            'tracker=tensorboard needs its extra: pip install "marlkit[tensorboard]"',
        )
        self.description = "Tracking with TensorBoard."
        self._directory = folder / "tensorboard"
        self._config = config
        self._writer: SummaryWriter | None = None

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        writer = self._writer = self._writer or self._open_writer(step)
        for metric_name, value in metrics.items():
            writer.add_scalar(metric_name, value, step)

    def close(self, failed: bool = False) -> None:
        if self._writer:
            self._writer.close()

    def _open_writer(self, step: int) -> SummaryWriter:
        from torch.utils.tensorboard import SummaryWriter

        # After a resume, TensorBoard hides the earlier events from `purge_step` on.
        writer = SummaryWriter(str(self._directory), purge_step=step, flush_secs=10)
        if self._config:
            config_json = json.dumps(self._config, indent=2, default=str)
            writer.add_text(
                "config", textwrap.indent(config_json, "    "), step
            )  # a Markdown code block
        return writer
