"""Figures, each drawn once for Python, files and reports. Only these modules import matplotlib."""
