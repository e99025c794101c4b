"""DNNP, the property language of DNNV, from a file or from Python."""
