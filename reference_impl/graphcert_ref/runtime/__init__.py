"""Running a compiled module, and reporting on it."""
