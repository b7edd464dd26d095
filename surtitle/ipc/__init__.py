"""Cross-process access to the embedded store and topics, which only one process can open."""
