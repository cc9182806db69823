"""The GPU Operator and its operands."""
