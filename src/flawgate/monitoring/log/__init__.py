"""The inspection log: one database row for each frame, with images and reviews."""
