"""Times our functions beside the installed peers."""
