"""From a matrix to usable samples: the scan, normalising, rows set aside, the embedding and the screen."""
