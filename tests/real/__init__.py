"""Scenarios against the real vendors. Only scripts/test --real runs them."""
