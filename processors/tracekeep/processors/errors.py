"""Errors whose message is safe, and meant, to be shown to the user."""


class TracekeepError(Exception):
    """Names its cause in one line, and never holds a user's content."""


class ConfigError(TracekeepError, ValueError):
    """A mistake in the config, the key or an environment variable."""
