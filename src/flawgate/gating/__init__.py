"""The gate on real models: selection of the winner, predictions on the test split, and the decision."""
