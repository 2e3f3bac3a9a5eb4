"""The papers' parts: ground truth, evaluation, training and overlap heads. No default run enters.

May import the layers from `report` down.
"""
