"""One file per annotation format. Each converts at the edge and touches no disk."""
