"""Learners. Each advances one round at a time and has a state_dict."""
