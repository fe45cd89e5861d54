"""Figures, wording, the HTML report and the folder of results."""
