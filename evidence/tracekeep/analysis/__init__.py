"""Reads redacted traces: one run, its findings, and weighted totals over many."""
