"""Networks: a backbone and a linear head."""
