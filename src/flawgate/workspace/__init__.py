"""A workspace: its layout, its creation and upgrade, and its git and DVC state."""
