"""Inference backends: ONNX Runtime on the CPU and PyTorch on CUDA."""
