"""Behaviour, Q and density-ratio estimates, cross-fitted by episode."""
