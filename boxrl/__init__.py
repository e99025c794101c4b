"""Find a counterexample to a neural network's safety property, or prove that none exists."""
