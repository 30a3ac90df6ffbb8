"""The `tracekeep` command."""
