"""The timeline chart of each agent's credit over a match."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from marlkit.data import Rollout, TeamSpec
from marlkit.visualisation.video import Frame

Credit = NDArray[np.float32]  # [steps, N]

_SCALE_PERCENTILE = 99  # of |credit|; a percentile, so that one outlier does not set the scale
_ROW_HEIGHT = 30  # this and the margins are in pixels
_LEFT_MARGIN, _RIGHT_MARGIN, _TOP_MARGIN, _BOTTOM_MARGIN = 84, 14, 20, 8
_BACKGROUND_COLOUR, _AXIS_COLOUR, _TEXT_COLOUR, _CURSOR_COLOUR = (
    (17, 24, 33),
    (58, 68, 84),
    (148, 160, 176),
    (245, 247, 250),
)
_POSITIVE_COLOUR, _NEGATIVE_COLOUR = (150, 255, 90), (255, 60, 50)


def mask_credit(credit: Tensor, rollout: Rollout) -> Credit:
    """Return env 0's column of `credit` [steps, B, N], with zeros where no action was executed."""
    executed_mask = rollout.steps.active & ~rollout.steps.last[..., None]
    return credit.where(executed_mask, 0)[:, 0].float().numpy(force=True)


class Timeline:
    """A chart for each agent, drawn below each frame up to the current step."""

    def __init__(self, credit: Credit, last_steps: Sequence[int], team: TeamSpec) -> None:
        self.scale = float(np.percentile(np.abs(credit), _SCALE_PERCENTILE) or np.abs(credit).max())
        self.normalised_credit = (credit / (self.scale or 1)).clip(-1, 1)
        self.names = [
            f"{agent_index + 1} {role.name}" for agent_index, role in enumerate(team.roles)
        ]
        self._last_steps = last_steps
        self._charts: tuple[Frame, Frame] | None = None

    def append_chart(self, frame: Frame, step: int) -> Frame:
        """Return `frame` with the timeline up to `step` appended below it."""
        width = frame.shape[1]
        self._charts = empty_chart, full_chart = self._charts or self._draw_charts(width)
        cursor_x = self._get_x(step + 1, width)
        partial_chart = np.hstack([full_chart[:, :cursor_x], empty_chart[:, cursor_x:]])
        partial_chart[_TOP_MARGIN:-_BOTTOM_MARGIN, cursor_x] = _CURSOR_COLOUR
        return np.vstack([frame, partial_chart])

    def _get_x(self, step: int, width: int) -> int:
        left_margin = min(_LEFT_MARGIN, width // 4)
        return left_margin + step * max(width - left_margin - _RIGHT_MARGIN, 0) // len(
            self.normalised_credit
        )

    def _draw_charts(self, width: int) -> tuple[Frame, Frame]:
        """Return the empty chart and the complete chart."""
        image_height = _TOP_MARGIN + _ROW_HEIGHT * len(self.names) + _BOTTOM_MARGIN
        image = Image.new("RGB", (width, image_height), _BACKGROUND_COLOUR)
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(12)
        step_edges_x = [self._get_x(step, width) for step in range(len(self.normalised_credit) + 1)]
        row_centres = [
            _TOP_MARGIN + _ROW_HEIGHT * agent_index + _ROW_HEIGHT // 2
            for agent_index in range(len(self.names))
        ]
        title = f"Credit: each action's counterfactual advantage (full height {self.scale:.2g})"
        draw.text((step_edges_x[0], _TOP_MARGIN // 2), title, _TEXT_COLOUR, font, "lm")
        for agent_label, y in zip(self.names, row_centres, strict=True):
            draw.text((_RIGHT_MARGIN, y), agent_label, _TEXT_COLOUR, font, "lm")
            draw.line([step_edges_x[0], y, step_edges_x[-1], y], _AXIS_COLOUR)
        empty_chart = np.array(image)

        for step in self._last_steps:
            draw.line(
                [
                    step_edges_x[step],
                    _TOP_MARGIN,
                    step_edges_x[step],
                    image.height - _BOTTOM_MARGIN,
                ],
                _TEXT_COLOUR,
            )
        for (step, agent_index), value in np.ndenumerate(self.normalised_credit):
            if bar_height := round(value * (_ROW_HEIGHT // 2 - 1)):
                top_y, bottom_y = sorted(
                    (row_centres[agent_index], row_centres[agent_index] - bar_height)
                )
                right_x = max(step_edges_x[step], step_edges_x[step + 1] - 1)
                draw.rectangle(
                    [step_edges_x[step], top_y, right_x, bottom_y],
                    _POSITIVE_COLOUR if value > 0 else _NEGATIVE_COLOUR,
                )
        return empty_chart, np.array(image)
