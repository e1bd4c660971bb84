"""Sweeps without Ray: what is swept, one trial's work, and the record of all trials."""
