"""Value and exploitability from logs, with intervals."""
