"""Semantic conventions for the steps, failures, writes and handoffs of LLM agents."""
