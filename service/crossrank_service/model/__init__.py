"""A model on disk, and one of its versions opened in ONNX Runtime."""
