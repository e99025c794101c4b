"""Properties: one exact formula, its readers, and its split into cases."""
