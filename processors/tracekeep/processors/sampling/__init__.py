"""Tail sampling without I/O: spans and the time go in, verdicts come out."""
