"""The layers of neural networks, plain, fused and quantized."""
