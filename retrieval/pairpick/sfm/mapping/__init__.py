"""From a database's matches to finished models."""
