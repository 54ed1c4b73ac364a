"""Runs the routines of an array library under our contract, where we have no kernel."""
