"""Networks that turn a photo's pixels into one vector.

May import `runtime` and `core`.
"""
