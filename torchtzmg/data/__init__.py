"""Logs: the replay buffer, its readers and writers, and the states it holds. Nothing here imports torch."""
