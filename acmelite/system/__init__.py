"""This process and its machine: signals, stalls, cores, memory and optional packages."""
