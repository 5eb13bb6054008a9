"""The relabelling loop: capturing frames, picking images, and the exchange with Label Studio."""
