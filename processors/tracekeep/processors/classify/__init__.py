"""Reads what a span or log record says happened, before its content is digested."""
