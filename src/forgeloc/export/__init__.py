"""`forgeloc export`: conversion of a checkpoint to ONNX, optionally quantized to int8."""
