"""The private machinery behind `xla_linalg`. Nothing here is public API."""
