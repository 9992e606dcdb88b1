"""`tolman export`: a policy as an ONNX file."""
