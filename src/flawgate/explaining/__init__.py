"""Heat maps of where a model found the evidence for its detections."""
