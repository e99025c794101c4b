"""Proofs case by case, where a model truncates its free inputs to a few integers."""
