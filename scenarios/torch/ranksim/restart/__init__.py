"""--restart-at: whether a job that is killed and started again goes on as if it had not been."""
