"""Nearest neighbours of all rows among all rows, across ranks."""
