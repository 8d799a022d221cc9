"""Trees of arrays between processes and on disk, without pickle."""
