"""Questions about the mathematical network, and those too fine for rounded bounds. See docs/exact.md."""
