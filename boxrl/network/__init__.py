"""Models: the ONNX reader, the graph and its operators, and the runtime."""
