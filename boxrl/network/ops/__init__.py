"""The primitive operators of the graph, a file for each family."""
