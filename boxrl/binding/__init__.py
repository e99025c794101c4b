"""Binding the networks that a property names to the user's models."""
