"""The launchers: one thread, local processes, Ray and Launchpad."""
