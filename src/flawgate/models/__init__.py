"""The network architectures."""

import torch

# Read before ultralytics is imported, which would hold PyTorch to fewer threads than there are cores.
CPU_THREADS = torch.get_num_threads()
