"""The door: any source of rows, as chunks of typed columns."""
