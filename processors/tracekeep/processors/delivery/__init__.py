"""Gets redacted records to each destination through a bounded queue of its own."""
