"""The command line. Its flags are public; its modules are not."""
