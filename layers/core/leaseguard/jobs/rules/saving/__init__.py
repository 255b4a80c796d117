"""When a job's state is saved and restored, and the findings about that."""
