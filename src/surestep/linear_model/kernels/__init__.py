"""The compiled loops. Each serves dense and sparse rows, releases the GIL and is cached on disk."""
