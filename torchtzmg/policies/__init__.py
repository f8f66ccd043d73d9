"""Profiles: networks, tables, mixtures and functions."""
