"""Nuisances for logs that come in shards. The networks learn from the first piece, and all pieces are counted."""

from copy import deepcopy

import numpy as np

from torchtzmg.config import FitConfig
from torchtzmg.data.cells import cell_shape
from torchtzmg.data.limits import MAX_CELLS
from torchtzmg.data.logs import Logs
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.shards import BLOCK_SHARDS, Shards
from torchtzmg.data.states import States
from torchtzmg.nuisances.bundle import Nuisances
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.factories import Networks

_REPEATING = 0.5  # distinct states per row, below which further shards add few new ones
_CELLS_AT_ONCE = MAX_CELLS // 20
LARGE_PIECE = MAX_CELLS // 6  # cells: for results that gain from seeing many rows together


def pieces(shards: Shards, most_cells: int = _CELLS_AT_ONCE) -> Shards:
    """Shards joined as far as arrays over all their states and moves stay small. Merging repeated states saves room."""
    if len(shards) == 1:
        return shards
    first = shards[0]
    states = len(States(first.schema, first.obs, first.legal).distinct()[0])
    cells, repeats = (
        states * int(np.prod(cell_shape(first.schema.n_actions, bool(first.schema.seats)))),
        states < _REPEATING * len(first),
    )
    return shards.blocks(BLOCK_SHARDS if repeats else max(1, min(BLOCK_SHARDS, most_cells // cells)))


def carried_over(first: Nuisances, logs: Logs, config: FitConfig, networks: Networks) -> Nuisances:
    """For another piece, with the first one's networks. Those for Q and the ratio are copies, and go on learning."""
    nuisances = fit_nuisances(sample_of(logs, config, first.sample), config, networks, earlier=first)
    nuisances.load_state_dict(deepcopy(first.state_dict()))
    return nuisances
