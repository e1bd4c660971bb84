"""A run's model and corrected data, in forms that need no distlnl."""
