"""What every trainer offers."""

from abc import ABC, abstractmethod
from typing import Any

from torchtzmg.config import TrainConfig
from torchtzmg.data.sample import Sample
from torchtzmg.networks.building import seeded
from torchtzmg.policies.profiles import Profile

Metrics = dict[str, float]  # by TensorBoard tag


class Trainer(ABC):
    """Advances a round at a time. A round's draws depend on the seed and its number alone, so resuming is exact."""

    usual_rounds = 1

    def __init__(self, sample: Sample, config: TrainConfig) -> None:
        self.sample, self.config = sample, config
        self.rounds, self.round = config.rounds or self.usual_rounds, 0
        self.warnings = [*sample.notes, *sample.doubts]

    def step(self) -> Metrics:
        with seeded(self.config.seed, 100, self.round):
            metrics = self._step()
        self.round += 1
        return metrics

    @property
    def pace(self) -> float:
        """1 for the first half of the rounds, then falling toward 0, so that the last iterate settles."""
        return min(1, 2 - 2 * self.round / self.rounds)

    def train(self) -> Profile:
        """Run the remaining rounds."""
        while self.round < self.rounds:
            self.step()
        return self.finished_profile()

    def finished_profile(self) -> Profile:
        return self.profile

    def take_part(self, state: dict[str, Any]) -> Metrics:
        """Work on a round that another process leads. Only trainers that share their rounds are asked to."""
        raise NotImplementedError

    def lessons(self) -> dict[str, Any]:
        """What was learned, for people to read."""
        return {}

    def conclude(self) -> Metrics:
        """Figures that are worked out once, after the last round."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"round": self.round} | {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.round = state["round"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    @property
    @abstractmethod
    def profile(self) -> Profile: ...

    @abstractmethod
    def _step(self) -> Metrics: ...

    @abstractmethod
    def _parts(self) -> dict[str, Any]:
        """Whatever changes from round to round, each with a state_dict."""
