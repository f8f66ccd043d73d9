"""Several networks of one shape, run as one: a member per fold, or per player."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional

from torchtzmg import threads
from torchtzmg.errors import InputError

Factory = Callable[[tuple[int, ...], int], nn.Module]
Layers = Literal["relu", "smooth", "gated"]
_PREDICTION_ROWS, _NUMBERS_AT_ONCE = 4096, 100_000


class Ensemble(nn.Module):
    """Networks of one shape: `[members, batch, ...]` to `[members, batch, outputs]`."""

    def through(self, inputs: Tensor, *heads: Tensor) -> list[Tensor]:
        """The outputs times each of these matrices."""
        outputs = self(inputs)
        return [outputs @ head for head in heads]

    def squared_norm(self) -> Tensor | float:
        """Of the weights, without biases, for a Gaussian prior."""
        return sum(p.flatten() @ p.flatten() for p in self.parameters() if is_matrix(p))

    def input_norms(self, groups: Tensor, per_unit: bool) -> Tensor | float:
        """For a group lasso on the inputs, `[groups, first inputs]`. A network of unknown layout gets none."""
        return 0.0


def is_matrix(parameter: Tensor) -> bool:
    """As opposed to a bias, which in a stack has the shape `[members, 1, outputs]`."""
    return parameter.dim() > 1 and parameter.shape[-2] != 1


class StackedMlp(Ensemble):
    """Independent perceptrons in batched matrix products.

    Smooth layers use SiLU. Gated layers multiply two linear maps, which suits rules of the form "this action, in that
    situation".
    """

    def __init__(self, members: int, sizes: Sequence[int], layers: Layers = "relu") -> None:
        super().__init__()
        self.layers, gated = layers, layers == "gated"
        shapes = [(inputs, outputs * (1 + gated)) for inputs, outputs in pairwise(sizes[:-1])] + [tuple(sizes[-2:])]
        self.weights = nn.ParameterList(torch.randn(members, *shape) * 0.6 / shape[0] ** 0.5 for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(members, 1, shape[1]) for shape in shapes)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(*self._last_layer(inputs))

    def through(self, inputs: Tensor, *heads: Tensor) -> list[Tensor]:
        bias, hidden, weight = self._last_layer(inputs)
        return [torch.baddbmm(bias @ head, hidden, weight @ head) for head in heads]  # weights are fewer than rows

    def _last_layer(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        *hidden_layers, (last_weight, last_bias) = zip(self.weights.parameters(), self.biases.parameters(), strict=True)
        hidden = inputs.flatten(2)
        for depth, (weight, bias) in enumerate(hidden_layers):
            layer = torch.baddbmm(bias, hidden, weight)
            if self.layers == "gated":
                gate, value = layer.chunk(2, dim=-1)
                hidden = functional.silu(gate) * value + hidden if depth else functional.silu(gate) * value
            else:
                hidden = layer.relu_() if self.layers == "relu" else functional.silu(layer)
        return last_bias, hidden, last_weight

    def input_norms(self, groups: Tensor, per_unit: bool) -> Tensor:
        squares = groups @ self.weights[0][:, : groups.shape[1]] ** 2
        return ((squares if per_unit else squares.sum(-1)) + 1e-8).sqrt().sum()


class Members(Ensemble):
    """Users' modules."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(modules)

    def forward(self, inputs: Tensor) -> Tensor:
        # A module may change its input in place, and ours is shared.
        return torch.stack([member(batch.clone()) for member, batch in zip(self.members, inputs, strict=True)])


def build_network(
    factory: Factory | None,
    role: str,
    members: int,
    shape: tuple[int, ...],
    outputs: int,
    hidden: Sequence[int],
    layers: Layers = "relu",
) -> Ensemble:
    if factory is None:
        return StackedMlp(members, [int(np.prod(shape)), *hidden, outputs], layers)
    modules = [_checked_module(factory, role, shape, outputs) for _ in range(members)]
    owners = [id(parameter) for module in modules for parameter in module.parameters() if parameter.requires_grad]
    if len(set(owners)) < len(owners):
        raise InputError(f"{role} must build a new network on each call: shared weights would leak between folds.")
    return Members(modules)


def _checked_module(factory: Factory, role: str, shape: tuple[int, ...], outputs: int) -> nn.Module:
    """Try the module on a dummy batch, so that a mistake is named before any training."""
    contract = f"{role}({shape}, {outputs}) must return an nn.Module that maps [batch, *{shape}] to [batch, {outputs}]"
    try:
        module = factory(shape, outputs)
        if not isinstance(module, nn.Module):
            raise TypeError(f"it returned a {type(module).__name__}")
        with torch.no_grad():
            found = tuple(module.eval()(torch.zeros(3, *shape)).shape)
    except Exception as error:
        raise InputError(f"{contract}, but on a dummy batch: {error}") from error
    if found != (3, outputs):
        raise InputError(f"{contract}, but a batch of 3 gave shape {found}.")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"{contract}, but it has no weights to train.")
    return module


def in_blocks(module: nn.Module, rows: np.ndarray, device: torch.device) -> Tensor:
    """A module without weights on many rows, without ever holding its intermediate values for them all."""
    blocks = np.array_split(rows, 1 + rows.size // _NUMBERS_AT_ONCE)
    return torch.cat([module(torch.tensor(block, dtype=torch.float64, device=device)) for block in blocks])


@torch.no_grad()
def predict(network: nn.Module, inputs: Tensor, members: int) -> Tensor:
    """Every member's outputs for the same inputs, without dropout and without moving batch statistics."""
    network.eval()
    return torch.cat([network(part.expand(members, *part.shape)) for part in inputs.split(_PREDICTION_ROWS)], dim=1)


@contextmanager
def seeded(*key: int) -> Iterator[None]:
    """Seed torch for a block, and give the caller's generators back as they were."""
    seed = int(np.random.SeedSequence([part % 2**32 for part in key]).generate_state(1)[0])
    in_use = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []  # naming any other would start it
    with torch.random.fork_rng(devices=in_use):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[device] for device in in_use)):
            generator.manual_seed(seed)
        yield


@contextmanager
def plain_torch() -> Iterator[None]:
    """Gradients on and float32, whatever the caller has set."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    """Our networks are too small to gain from threads, and on a busy machine waiting threads slow them tenfold.

    The caller's threads go to whole tasks instead.
    """
    before = torch.get_num_threads()
    with threadpool_limits(1 if wanted else None, user_api="blas"), threads.allowed(before if wanted else 1):
        torch.set_num_threads(1 if wanted else before)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def pick_device(name: str) -> torch.device:
    """Under torchrun, each process takes the GPU of its local rank."""
    if name in ("auto", "cuda") and torch.cuda.is_available() and "LOCAL_RANK" in os.environ:
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    elif name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"The device {name!r} is not available, or has no float64: {str(error).splitlines()[0]}"
        ) from None


def pair_head(outputs: Tensor, first: int, second: int) -> Tensor:
    """`[..., first * second]` outputs as a table, in which what whole rows or columns share is learned fastest."""
    if first * second <= 64:  # there one product is quicker than the sums
        return (outputs @ _head_matrix(first, second, outputs.device)).unflatten(-1, (first, second))
    return _shared_sums(outputs, first, second)


def _shared_sums(outputs: Tensor, first: int, second: int) -> Tensor:
    table = outputs.unflatten(-1, (first, second))
    rows, columns = table.sum(-1, keepdim=True) / second**0.5, table.sum(-2, keepdim=True) / first**0.5
    return 0.25 * table + 0.5 * (rows + columns) + rows.sum(-2, keepdim=True) / first**0.5


@cache
def _head_matrix(first: int, second: int, device: torch.device) -> Tensor:
    return _shared_sums(torch.eye(first * second, device=device), first, second).flatten(1)
