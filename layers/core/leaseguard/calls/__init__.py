"""What a call from an owner or an agent does to a job."""
