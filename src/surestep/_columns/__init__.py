"""Tables in memory, and what their columns hold: numbers, dates or labels. It opens no file."""
