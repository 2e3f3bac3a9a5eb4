"""Networks that turn a photo into one vector."""
