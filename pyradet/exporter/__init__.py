"""A model → an ONNX file that has been seen to work."""
