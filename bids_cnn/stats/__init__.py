"""Statistics on plain arrays: bootstrap intervals, agreement, ROC curves, ridge regression and calibration."""
