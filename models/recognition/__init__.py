"""The recognizer interface, and the code that all speech recognition models share."""
