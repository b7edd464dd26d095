"""Text processing that depends on no other package: words, scripts and language codes."""
