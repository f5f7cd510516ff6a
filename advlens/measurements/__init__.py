"""The options and the measurement of each built-in probe, without Lightning."""
