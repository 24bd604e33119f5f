"""A job's fingerprint: hashes of its function's code, and of each value that the code uses."""
