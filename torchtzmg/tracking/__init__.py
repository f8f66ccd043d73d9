"""Run folders, checkpoints, TensorBoard and reports."""
