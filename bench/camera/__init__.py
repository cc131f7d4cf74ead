"""Times a camera's frame on its way to boxes, beside OpenCV and ultralytics on ONNX Runtime."""
