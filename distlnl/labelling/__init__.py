"""The parameter store for labels, and the verdicts drawn from it."""
