"""The public functions. The command line is a few lines over each."""
