"""The evidence on a pair of photos: patches, the SIFT check and mirror images.

From it come two probabilities, or *chances*: that the photos show one place, and that they verify.
"""
