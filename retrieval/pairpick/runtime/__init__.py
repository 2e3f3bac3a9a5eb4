"""Processes, threads, Dask, devices and safe writes.

May import `core`.
"""
