"""Reading files into tables, and writing files: the model file among them."""
