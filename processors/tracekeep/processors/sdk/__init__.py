"""Adapters for the OpenTelemetry Python SDK."""
