"""Redaction, closed by default: text leaves in clear only under a key known to be safe."""
