"""ONNX folders, for ONNX Runtime and onnxruntime-genai."""
