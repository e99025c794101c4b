"""The ACAS Xu benchmark, and the table of the BoxRL-NNV paper."""
