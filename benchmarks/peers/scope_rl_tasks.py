"""SCOPE-RL's sound estimators on input.npz: each one's estimate, and its seconds."""

import json
import time

import numpy as np
from scope_rl.ope.discrete import (
    DoubleReinforcementLearning,
    DoublyRobust,
    PerDecisionImportanceSampling,
    StateActionMarginalIS,
)

given = dict(np.load("input.npz"))
steps, gamma = int(given.pop("steps")), float(given.pop("gamma"))
shared = given | {"step_per_trajectory": steps, "gamma": gamma, "n_step_pdis": 0}
# Its DRL ignores the discount, so it gets rewards and Q that are discounted already.
discount = np.tile(gamma ** np.arange(steps), len(given["reward"]) // steps)
q_name = "state_action_value_prediction"
discounted = {"reward": given["reward"] * discount, q_name: given[q_name] * discount[:, None]}
found = {}
for name, estimator, inputs in (
    ("is", PerDecisionImportanceSampling(), shared),
    ("dr", DoublyRobust(), shared),
    ("mis", StateActionMarginalIS(), shared),
    ("drl", DoubleReinforcementLearning(), shared | discounted),
):
    began = time.perf_counter()
    estimate = estimator.estimate_policy_value(**inputs)
    found[name] = {"estimate": estimate, "seconds": time.perf_counter() - began}
print(json.dumps(found))
