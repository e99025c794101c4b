"""Provers. They show that no point of a case can be a counterexample."""

# Cached proofs are tied to this. Raise it with any change to what a proof rests on.
VERSION = 3
