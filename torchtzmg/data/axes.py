"""Structure in the observations themselves: levels under noise, one-hot groups, and independent directions."""

from itertools import pairwise

import numpy as np
from scipy import ndimage

FEW_VALUES = 32  # up to this many, a column's values are its levels
_MOST_PLANES = 8
_BINS = 500
_BANDWIDTHS = (1, 2, 4, 8, 16)  # in bins
_CLEAR_VALLEY = 0.3  # the most density, relative to the lower peak beside it
_VALLEY_ERRORS = 5.0
_TIGHT = 0.25  # the most spread within levels, relative to the least distance between them
_MOST_WITHIN = 0.6  # and relative to the whole spread, so that a tail is no mode
_UNMIXING_ROWS, _ROWS_PER_GAP = 6000, 30
_CAUCHY_SCALES = np.geomspace(2, 0.1, 100)  # one for each sweep: a wide one first has fewer local optima
_REFINEMENTS = 30
_CLEAR_GAIN = 0.1  # nats per direction
_ENTROPY_BINS = 20  # per standard deviation


def between(values: np.ndarray) -> np.ndarray:
    """Edges that give each distinct value a level of its own."""
    distinct = np.unique(values)
    return distinct[:-1] + np.diff(distinct) / 2


def level_means(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each value, moved to the mean of its level."""
    level = np.searchsorted(edges, values)
    return (np.bincount(level, values) / np.bincount(level).clip(1))[level]


def valleys(values: np.ndarray) -> np.ndarray:
    """Edges between the tight, well-parted modes of the values' density. A spread-out density has none."""
    from scipy.signal import find_peaks

    low, high = np.quantile(values, [0.0005, 0.9995])
    width, found = (high - low) / _BINS, np.zeros(0)
    if width <= 1e-12 * abs(high):
        return found
    margin = max(_BANDWIDTHS)
    counts, edges = np.histogram(values, _BINS + 2 * margin, (low - margin * width, high + margin * width))
    rounding = np.median(np.diff(np.unique(values))) / width  # gaps left by rounding are no valleys
    for bandwidth in (each for each in _BANDWIDTHS if each >= 0.8 * rounding):
        # The root of a count has a standard error of 1/2, and smoothing averages 2 sqrt(pi) bandwidths of bins.
        root = np.sqrt(ndimage.gaussian_filter1d(counts.astype(float), bandwidth, mode="constant"))
        peaks, found_at = find_peaks(root, prominence=_VALLEY_ERRORS / 2 / np.sqrt(2 * np.sqrt(np.pi) * bandwidth))
        peaks = peaks[found_at["prominences"] > (1 - _CLEAR_VALLEY**0.5) * root[peaks]]
        if len(peaks) > len(found):
            dips = [(left, root[left:right]) for left, right in pairwise(peaks)]
            found = edges[[left + int(np.median(np.flatnonzero(dip == dip.min()))) for left, dip in dips]] + width / 2
    means = level_means(values, found)
    room = min(_TIGHT * np.diff(np.unique(means)).min(initial=np.inf), _MOST_WITHIN * values.std())
    return found if (values - means).std() < room else found[:0]


def quantile_edges(values: np.ndarray, count: int) -> np.ndarray:
    """At most `count` levels, fine both where values are common and in their tails."""
    if len(exact := between(values)) < count:
        return exact
    inner = np.linspace(0, 1, count // 2 + 1)[1:-1]
    low, high = np.quantile(values, [0.001, 0.999])
    return np.unique(np.append(np.quantile(values, inner), low + inner * (high - low)))


def entropy(labels: np.ndarray) -> float:
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-shares @ np.log(shares))


def one_hot_groups(rows: np.ndarray, flag: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Every column, alone or in its one-hot group. A group's columns are side by side, or one in each plane."""
    count, free, groups = int(np.prod(shape)), np.ones(rows.shape[1], dtype=bool), []
    planes = [shape[0]] if len(shape) > 1 else [k for k in range(2, _MOST_PLANES + 1) if count % k == 0]
    strides = [1, *(count // k for k in planes if count > k)]
    for start in range(rows.shape[1]):
        if free[start]:
            widths = [_one_hot_width(rows[:, start::step], (flag & free)[start::step]) for step in strides]
            best = next((index for index, width in enumerate(widths) if width > 1), 0)
            groups.append(start + strides[best] * np.arange(widths[best]))
            free[groups[-1]] = False
    return groups


def _one_hot_width(rows: np.ndarray, flag: np.ndarray) -> int:
    """How many of the first columns, all flags, have exactly one 1 between them in every row; 1 if none do."""
    total = np.zeros(len(rows))
    for column in range(rows.shape[1]):
        total += rows[:, column]
        if not flag[column] or total.max() > 1:
            break
        if total.min() == 1:
            return column + 1
    return 1


def independent_directions(before: np.ndarray, after: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`[columns, directions]`: independent components of the observations, or the columns if those do as well.

    Things move one at a time, so in the right directions most changes are small: this is ICA with a Cauchy density,
    by iterative projection. Gaps between unrelated rows stand in for what never changes within an episode.
    The result must lower the entropy of rows that it was not fitted to.
    """
    order, scale = rng.permutation(len(before)), before.std(0).clip(1e-300)
    centred, split = (before - before.mean(0)) / scale, min(_UNMIXING_ROWS, len(order) // 2)
    fitted, held_out = order[:split], centred[order[split : split + 10 * _UNMIXING_ROWS]]
    gaps = np.vstack([(after[fitted] - before[fitted]) / scale, np.diff(centred[fitted[::_ROWS_PER_GAP]], axis=0) / 2])
    variances, basis = np.linalg.eigh(centred.T @ centred / len(centred))
    spanned = variances > 1e-9 * variances.max()
    whitening = basis[:, spanned] / np.sqrt(variances[spanned])
    directions = whitening @ _sparse_basis(gaps @ whitening)
    directions /= (centred @ directions).std(0)
    # Where some columns are sums of others, the directions are measured against the first that are not.
    plain = np.flatnonzero(np.abs(np.diagonal(np.linalg.qr(centred[fitted], mode="r"))) > 1e-4 * split**0.5)
    if len(plain) != directions.shape[1]:
        return np.eye(len(scale))
    change_of_basis = np.linalg.lstsq(held_out[:, plain], held_out @ directions)[0]
    gain = _marginal_entropy(held_out[:, plain]) - _marginal_entropy(held_out @ directions)
    if gain + np.linalg.slogdet(change_of_basis)[1] < _CLEAR_GAIN * len(plain):
        return np.eye(len(scale))
    regression = np.linalg.pinv(centred[fitted], rcond=1e-5)
    for direction in directions.T:  # where it shows levels, regressing on those removes what is left of the others
        edges = valleys(centred @ direction)
        for _ in range(_REFINEMENTS if len(edges) else 0):
            direction[:] = regression @ level_means(centred[fitted] @ direction, edges)
    return directions / scale[:, None]


def _sparse_basis(gaps: np.ndarray) -> np.ndarray:
    """The basis in which the gaps are likeliest under independent Cauchy densities."""
    identity = np.eye(gaps.shape[1])
    variances, basis = np.linalg.eigh(gaps.T @ gaps / len(gaps) + 1e-9 * identity)
    basis /= np.sqrt(variances)
    for scale in _CAUCHY_SCALES:
        for index, unit in enumerate(identity):
            squares = (gaps @ basis[:, index]) ** 2
            weighted = (gaps.T / (squares / (squares.mean() or 1) + scale**2)) @ gaps / len(gaps) + 1e-9 * identity
            direction = np.linalg.solve(basis.T @ weighted, unit)
            basis[:, index] = direction / np.sqrt(direction @ weighted @ direction)
    return basis


def _marginal_entropy(standardised: np.ndarray) -> float:
    return sum(entropy(np.round(column * _ENTROPY_BINS)) for column in standardised.T)
