"""`tracekeep serve`: the same core and YAML, for any Collector pipeline and any language."""
