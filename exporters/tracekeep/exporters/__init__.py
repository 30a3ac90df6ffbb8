"""OTLP: its encodings and files, and the senders that deliver it."""
