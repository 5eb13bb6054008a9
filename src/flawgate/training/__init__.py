"""The training loop, for every architecture, on the CPU and on CUDA."""
