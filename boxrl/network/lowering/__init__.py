"""The one ONNX reader: it lowers a saved model to a graph of primitive operators."""
