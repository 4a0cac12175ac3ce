"""The `report.html` of a run, an evaluation and a check."""
