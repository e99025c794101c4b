"""Methods of mixed-integer programming, with every bound computed under safe rounding."""
