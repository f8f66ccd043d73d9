"""From records of real play to logs."""
