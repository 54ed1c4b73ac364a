"""Runs the official Array API test suite against our namespaces."""
