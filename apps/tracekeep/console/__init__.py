"""The web console: server-rendered, without scripts, and it asks nothing of other hosts."""
