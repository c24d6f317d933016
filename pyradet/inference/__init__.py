"""From a checkpoint or an ONNX file to detections: runtimes, tiling, tracking, and what `predict` writes.

An export, or a checkpoint that has been compiled before, runs without importing PyTorch.
"""
