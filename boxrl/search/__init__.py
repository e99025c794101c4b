"""Searches. They only propose points; the gate decides."""
