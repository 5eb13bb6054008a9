"""The tensor names of an exported ONNX graph."""

PIXELS = "pixels"
EMBEDDING = "embedding"
FEATURE_MAPS = {8: "features_8", 16: "features_16"}
"""The backbone's feature maps, by stride. They are intermediate tensors, so that no back end copies them."""
SHARED_FEATURES = "anomaly/shared_features"
"""The input of the anomaly scorers, where they share the detector's backbone."""
