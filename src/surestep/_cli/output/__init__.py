"""What the commands show: messages, progress, tables and plots."""
