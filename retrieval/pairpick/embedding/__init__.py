"""From a photo to its global descriptor: the network, pooling and fc7.

The networks are ONNX graphs with one runner. Nothing here needs torch, except to read a `.pth`.
"""
