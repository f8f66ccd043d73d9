"""What estimators report and trainers climb: the score, its stage games and the bi-level loss."""
