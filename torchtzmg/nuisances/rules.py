"""Short, exact rules over a state's levels, such as "these three cells hold a cross".

A network needs many examples before it drops the conditions that do not matter, and an adversary seeks out the cases
that it has missed. A search finds such rules from a few.
"""

from dataclasses import dataclass

import numpy as np

from torchtzmg.networks.coordinates import Coordinates

Rule = tuple[int, ...]  # facts that must all hold
MOST_CASES = 30_000
_MOST_FACTS, _MOST_RULES = 1024, 400
_PARTNERS, _MOST_FAILURES = 48, 12  # cases tried at each widening of a rule; seeds in a row that may come to nothing
_SURE = 4  # cases: a rule that covers fewer counts as a failure of the search
_NAMING = 0.5  # of the nats that naming a fact takes: many facts say nearly the same
_PASSES = 2  # a draw is a full board only once the wins have been taken out
_SEARCHED = 6000  # cases of each kind; a rule is then shortened and judged on all
_PURE = 0.99  # the least share of a rule's cases that it must get right


@dataclass(frozen=True)
class Facts:
    """Of each axis with few levels: whether it is at a level, is not, is below it, or is above."""

    tables: dict[int, np.ndarray]  # by axis: [levels, facts]

    @classmethod
    def about(cls, coordinates: Coordinates) -> Facts:
        tables = {}
        for axis in np.flatnonzero(coordinates.few_levels).tolist():
            levels = np.arange(int(coordinates.edges[axis].isfinite().sum()) + 1)
            below = (levels[:, None] < levels[2:-1])[:, : len(levels) * coordinates.ranked[axis]]
            tests = np.hstack([levels[:, None] == levels[: len(levels) if len(levels) > 2 else 1], below])
            tables[axis] = np.hstack([tests, ~tests])
        return cls(tables if sum(table.shape[1] for table in tables.values()) <= _MOST_FACTS else {})

    def at(self, points: np.ndarray) -> np.ndarray:
        """`[points, facts]`. The first always holds."""
        found = (table.take(points[:, axis].astype(int), axis=0, mode="clip") for axis, table in self.tables.items())
        return np.hstack([np.ones((len(points), 1), dtype=bool), *found])


def any_holds(rules: list[Rule], facts: np.ndarray) -> np.ndarray:
    found = np.zeros(len(facts), dtype=bool)
    for rule in rules:
        found |= facts[:, rule].all(1)
    return found


def find_rules(facts: np.ndarray, wanted: np.ndarray) -> list[Rule]:
    """Rules that each imply `wanted`, by sequential covering. One is kept if it saves more nats than it costs."""
    if wanted.all():
        return [(0,)]
    rng, rules, failures = np.random.default_rng(0), list[Rule](), 0
    cases, others = np.asfortranarray(facts[wanted]), np.asfortranarray(facts[~wanted])
    lacking, surprise = (
        (~others[:: 1 + len(others) // _SEARCHED]).astype(np.float32),
        np.log(len(facts) / max(len(cases), 1)),
    )
    left, known = np.ones(len(cases), dtype=bool), cases[:, :0]
    while left.any() and len(rules) < _MOST_RULES and failures < _MOST_FAILURES:
        rule = _shortened(_shared_facts(cases[rng.choice(np.flatnonzero(left))], cases, lacking, rng), others)
        covered, failures = any_holds([rule], cases), failures + 1
        if (covered & left).any() and _pure(covered.sum(), any_holds([rule], others).sum()):
            rules, left, known = [*rules, rule], left & ~covered, np.column_stack([known, covered])
            failures *= covered.sum() < _SURE
    # The widest come first, and each must pay for itself by what it adds. Any one case has a rule of its own.
    kept, left = list[Rule](), np.ones(len(cases), dtype=bool)
    cost = _NAMING * np.log(facts.shape[1]) * np.array([len(rule) for rule in rules])
    while rules and (saved := ((known[left].sum(0) - 1) * surprise - cost)).max() > 0:
        kept, left = [*kept, rules[saved.argmax()]], left & ~known[:, saved.argmax()]
    return kept


@dataclass(frozen=True)
class DecisionList:
    """The first group with a rule that holds gives the class."""

    groups: list[tuple[int, list[Rule]]]

    @classmethod
    def fit(cls, facts: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> DecisionList:
        groups = []
        for label in sorted(classes.tolist(), key=lambda own: -np.sum(labels == own)) * _PASSES:
            if (labels == label).any() and (rules := find_rules(facts, labels == label)):
                groups.append((label, rules))
                left = ~any_holds(rules, facts)
                facts, labels = facts[left], labels[left]
        return cls(groups)

    def __call__(self, facts: np.ndarray) -> np.ndarray:
        """Each case's class, or -1."""
        verdict = np.full(len(facts), -1)
        for label, rules in reversed(self.groups):
            verdict[any_holds(rules, facts)] = label
        return verdict


def _pure(right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    return right >= _PURE * (right + wrong)


def _shared_facts(
    shared: np.ndarray, cases: np.ndarray, others_lack: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """What one case has in common with as many more as leave the others out (Muggleton and Feng's Golem)."""
    facts = np.flatnonzero(shared)
    cases = cases[:: 1 + len(cases) // _SEARCHED]
    while len(outside := np.flatnonzero(~(held := cases[:, facts]).all(1))):
        wider = held[rng.permutation(outside)[:_PARTNERS]]
        lacks = (~held).astype(np.float32), others_lack[:, facts]
        right, wrong = ((wider.astype(np.float32) @ own.T == 0).sum(1) for own in lacks)
        if not _pure(right, wrong).any():
            break
        facts = facts[wider[np.argmax(_pure(right, wrong) * right / (1 + wrong))]]
    return facts


def _shortened(facts: np.ndarray, others: np.ndarray) -> Rule:
    """Few of the facts that rule out as many of the others as they all do."""
    rule, passing = list[int](), others[:, facts]
    while len(passing) and not passing.all():
        best = int(passing.sum(0).argmin())
        rule, passing = [*rule, int(facts[best])], passing[passing[:, best]]
    for fact in rule:  # later facts may have made it needless
        if (shorter := [other for other in rule if other != fact]) and others[:, shorter].all(1).sum() == len(passing):
            rule = shorter
    return tuple(rule) or (0,)
