"""Internal. Reading and writing files safely."""
