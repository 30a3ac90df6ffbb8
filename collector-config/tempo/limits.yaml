# Merge this into Tempo's own config. By default Tempo cuts values at 2048 bytes, which takes the
# innermost frames from a stack trace and the newest messages from a long conversation.
distributor:
  max_attribute_bytes: 2097152
