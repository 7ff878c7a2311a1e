"""Running the rules' updates over tensors, and storing the state."""
