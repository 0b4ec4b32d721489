"""Accuracy and calibration, for any method."""
