"""Averaging metrics, on the device during an update and on the host between log rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from marlkit.state import Stateful

Row = dict[str, float]
# Values may be 0-dim tensors, so that an update does not wait for the device to compute them.
UpdateMetrics = Mapping[str, float | Tensor]


class MetricAccumulator(Stateful):
    """Weighted means by name. A name that was never added is absent, not NaN or zero."""

    saved = ("totals", "weights")

    def __init__(self) -> None:
        self.totals: Row = {}
        self.weights: Row = {}

    def add(self, metrics: UpdateMetrics, weight: float = 1.0) -> None:
        for name, value in metrics.items():
            self.totals[name] = self.totals.get(name, 0.0) + float(value) * weight
            self.weights[name] = self.weights.get(name, 0.0) + weight

    def compute_means(self) -> Row:
        return {
            name: weighted_sum / self.weights[name] for name, weighted_sum in self.totals.items()
        }


def average_metrics(rows: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Return the mean of each metric over the rows that have it, without reading any tensor."""
    columns: dict[str, list[Tensor]] = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    return {name: torch.stack(values).mean() for name, values in columns.items()}


def read_scalars[Key](values: Mapping[Key, float | Tensor]) -> dict[Key, float]:
    """Convert every value to a float, with one transfer for all the tensors on a device."""
    device_tensors = {
        key: value.detach().reshape(()).float()
        for key, value in values.items()
        if isinstance(value, Tensor) and not value.is_cpu
    }
    transferred_values = (
        torch.stack(list(device_tensors.values())).tolist() if device_tensors else []
    )
    host_values = {**values, **dict(zip(device_tensors, transferred_values, strict=True))}
    return {
        key: float(value.detach() if isinstance(value, Tensor) else value)
        for key, value in host_values.items()
    }
