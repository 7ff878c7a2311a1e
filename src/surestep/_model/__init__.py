"""A fitted model of a table: how it is made, its file, its summaries, tables and plots."""
