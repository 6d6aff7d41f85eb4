"""From a sample of cells to a tree of populations. `search` is the place to start, and `settings` has the numbers."""
