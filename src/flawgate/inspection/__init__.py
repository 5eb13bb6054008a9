"""Inspection of one image: from its bytes or pixels to an `InspectionResult`."""
