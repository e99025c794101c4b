"""Provers. They show that no point of a case can be a counterexample."""
