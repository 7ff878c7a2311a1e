"""The adapters, which get the loss and the averaged weights past a trainer."""
