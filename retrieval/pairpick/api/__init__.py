"""The public functions. Each reads as its job's steps, and imports slow stages only when called.

May import every layer but `cli`.
"""
