"""How far to trust a prediction: metrics, calibration, intervals, importance and reasons."""
