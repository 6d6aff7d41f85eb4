"""The one summary of the data: `making` reads the matrix, and `value` says what comes of it."""
