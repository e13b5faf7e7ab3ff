"""A PyTorch tower to ONNX graphs: trace it, then write it out plainly, or rewritten for speed."""
