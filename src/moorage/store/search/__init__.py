"""Finding threads by their words, in the same way on both stores."""
