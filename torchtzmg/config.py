"""Settings. Each is at once a keyword of the Python API, a command-line flag and a line in the run record."""

from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin

from torchtzmg.errors import InputError, suggest

Estimator = Literal["is", "mis", "dm", "dr", "drl"]
ESTIMATORS: tuple[Estimator, ...] = get_args(Estimator)
Method = Literal["minimax", "bilevel", "clone", "tabular", "vi-lcb", "minimax-q", "fitted-q"]
PolicyKind = Literal["network", "table", "mixture", "state-mixture"]


@dataclass(frozen=True, kw_only=True)
class FitConfig:
    gamma: float | None = None
    """The discount. A run or a named game supplies its own."""
    horizon: int | None = None
    """Count this many steps only, and make the step part of the state."""
    seed: int = 0
    """Fixes the folds, the initial weights and every draw."""
    folds: int = 5
    """Episodes are split this many ways, and each is scored by nuisances fitted on the other folds."""
    nuisances: Literal["auto", "model", "tabular", "network"] = "auto"
    """Where Q and the ratio come from. auto: the transition model, unless the observations are too wide for it."""
    behaviour: Literal["auto", "logged", "fitted"] = "auto"
    """auto: use logged probabilities unless the data contradict them."""
    effort: float = 1.0
    """Multiplies the gradient steps that every network takes."""
    learning_rate: float | None = None
    """Adam's largest step size, for every network. Default: each network's own, from 0.002 to 0.02."""
    batch_size: int = 256
    """Rows in each gradient step, for each fold's network."""
    width: int = 64
    """Units in each of the two hidden layers of the built-in Q network."""
    device: str = "auto"
    """Where networks run: cpu, cuda, cuda:1, ... auto takes a GPU if there is one."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if get_origin(field.type) is Literal and value not in (choices := get_args(field.type)):
                raise InputError(f"{field.name} must be one of {', '.join(choices)}, not {value!r}.")
        self._require(self.folds >= 2, "folds must be at least 2.")
        self._require(self.effort > 0 and self.width > 0, "effort and width must be positive.")
        self._require(self.learning_rate is None or self.learning_rate > 0, "learning_rate must be positive.")
        self._require(self.batch_size >= 2, "batch_size must be at least 2.")
        self._require(self.seed >= 0, "seed must not be negative.")

    @staticmethod
    def _require(holds: bool, problem: str) -> None:
        if not holds:
            raise InputError(problem)

    def steps(self, usual: float) -> int:
        return max(1, round(usual * self.effort))


@dataclass(frozen=True, kw_only=True)
class BilevelSettings(FitConfig):
    q_class: Literal["auto", "model", "table", "linear", "rbf", "network"] = "auto"
    """Bi-level only: the class of Q. auto: a transition model if states recur, else rbf."""
    adversary: Literal["auto", "closed-form", "network"] = "auto"
    """Bi-level only: how tau is found. auto: a network if Q is one or the detection function is your own."""
    lam: float | None = None
    """Bi-level only: lambda, the weight of the detection function. Default: rows ** 0.25."""
    c: float | None = None
    """Bi-level only: the weight of the Bellman error. Default: rows ** 0.25."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(all(value is None or value > 0 for value in (self.lam, self.c)), "lam and c must be positive.")


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig(BilevelSettings):
    self_normalise: bool = False
    """Divide the weights by their mean."""
    clip: float = 1e9
    """The largest weight allowed."""
    in_sample: bool = False
    """Keep the episodes that trained the profile. The results then flatter it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(1 <= self.clip <= 1e100, "clip must be between 1 and 1e100.")


@dataclass(frozen=True, kw_only=True)
class ExploitConfig(EvaluateConfig):
    policy_class: PolicyKind = "table"
    """Where best responses are sought. table: any policy at all."""
    plug_in: bool = False
    """Report the plain maximum of the estimate, as Abe & Kaneko do. It is biased upward."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig(BilevelSettings):
    method: Method = "minimax"
    """The learner. The last five are baselines."""
    estimator: Estimator = "drl"
    """The estimate that the minimax trainer climbs."""
    policy_class: PolicyKind = "network"
    """Networks, free tables, or mixtures of given profiles with one weight or a weight per state."""
    rounds: int | None = None
    """Policy updates. Default: the method's own."""
    caution: float = 1.0
    """Multiplies the pull toward the logged players (for vi-lcb the penalty, for fitted-q the entropy)."""
    trust: float | None = None
    """With --against: the chance that the rival follows that profile at each step. 1 is a best response to it."""
    holdout: float = 0.0
    """Keep this share of the episodes out of training, and estimate exploitability on them at the end."""
    patience: int | None = None
    """Stop once the policies have hardly moved for this many rounds."""
    iterate: Literal["last", "mixed"] = "last"
    """Bi-level only: keep the last policy, or all of them with one drawn per episode."""
    shards_per_round: int | None = None
    """Streamed logs only: shards that step side by side. Default: one for each process."""
    zeta: float = 1.0
    """Bi-level only: the size of the mirror step."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.trust is None or 0 <= self.trust <= 1, "trust must be between 0 and 1.")
        self._require(0 <= self.holdout < 1, "holdout must be at least 0 and below 1.")
        self._require(self.caution >= 0 and self.zeta > 0, "caution must not be negative, and zeta must be positive.")
        self._require(
            all(n is None or n >= 1 for n in (self.rounds, self.patience, self.shards_per_round)), "Counts start at 1."
        )


def make_config[Config: FitConfig](kind: type[Config], settings: dict[str, Any]) -> Config:
    known = [field.name for field in fields(kind)]
    for name in settings.keys() - set(known):
        raise InputError(f"Unknown setting {name!r}.{suggest(name, known)}")
    return kind(**{name: value.item() if hasattr(value, "item") else value for name, value in settings.items()})


def shared_settings(config: FitConfig, kind: type[FitConfig]) -> dict[str, Any]:
    """The settings of `config` that a config of another kind has too."""
    return {field.name: getattr(config, field.name) for field in fields(kind) if hasattr(config, field.name)}
