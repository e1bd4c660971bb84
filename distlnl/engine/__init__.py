"""The one training loop, the one inference pass, and commits."""
