"""The graph and its sizes, and how ONNX's messages spell them."""
