"""The networks as ONNX graphs, and the one runner. Nothing here needs torch, but to read a `.pth`.

May import `runtime` and `core`.
"""
