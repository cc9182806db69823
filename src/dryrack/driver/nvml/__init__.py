"""The facts behind `libnvidia-ml.so.1`. The library itself, `native/nvml.c`, only looks them up."""
