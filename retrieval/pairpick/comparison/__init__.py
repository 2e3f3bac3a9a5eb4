"""The evidence for one pair: patches, the SIFT check and mirror images; and its two chances."""
