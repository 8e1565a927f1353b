"""A kernel matrix that is too large for one place, held in blocks by the processes of a job."""
