"""The delegate: ONNX Runtime runs what we have no fast kernel for."""
