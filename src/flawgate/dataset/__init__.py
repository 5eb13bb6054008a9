"""The versioned dataset: what goes in, how it is split and checked, and what comes out."""
