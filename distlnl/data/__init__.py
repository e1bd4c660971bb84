"""Datasets: sources, shards, the index, the epoch plan and the stream of images."""
