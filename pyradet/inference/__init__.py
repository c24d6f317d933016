"""From a checkpoint or an ONNX file to detections: runtimes, export, tiling and drawing."""
