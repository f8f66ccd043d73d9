"""Networks, profiles and policy classes."""
