"""From an image file to what the network sees, alike in training and serving."""
