"""From a photo to its one vector: the network, pooling and fc7.

The networks are ONNX graphs with one runner. Nothing here needs torch, but to read a `.pth`.
"""
