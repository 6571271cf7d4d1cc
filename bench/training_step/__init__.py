"""Times a whole training step, with its loader, for graphfeed and its peers."""
