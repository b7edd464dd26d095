"""Streaming transducer models that sherpa-onnx runs, such as X-ASR."""
