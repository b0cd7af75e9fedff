"""An exploration rule: a softmax with an annealed temperature."""

from torch import Tensor

from marlkit import Count, Exploration, Metrics, Positive, checked, masked_softmax


class Cooling(Exploration):
    """softmax(scores / temperature), where temperature - 1 halves every `half_life` steps."""

    @checked
    def __init__(self, start: Positive = 3.0, half_life: Count = 20_000) -> None:
        self.start = start
        self.half_life = half_life

    def get_temperature(self, step: int) -> float:
        return 1 + (self.start - 1) * float(0.5 ** (step / self.half_life))

    def __call__(self, scores: Tensor, legal: Tensor, step: int) -> Tensor:
        return masked_softmax(scores / self.get_temperature(step), legal)

    def metrics(self, step: int) -> Metrics:
        return {"temperature": self.get_temperature(step)}
