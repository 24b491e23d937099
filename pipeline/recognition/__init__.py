"""The recogniser: teaching, calibration, reports and export."""
