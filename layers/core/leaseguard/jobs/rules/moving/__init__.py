"""Running a job again with nobody asking: recoveries, and moves between accounts."""
