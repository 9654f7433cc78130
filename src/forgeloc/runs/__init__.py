"""Run and sweep directories: their files, locking and resuming."""
