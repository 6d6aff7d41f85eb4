"""The default method, as a function of a summary. `choice` is the place to start."""
