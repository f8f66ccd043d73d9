"""What needs a simulator: tournaments and trained best responses."""
