"""`forgeloc predict`: from image files to an output directory of maps, verdicts and a report."""
