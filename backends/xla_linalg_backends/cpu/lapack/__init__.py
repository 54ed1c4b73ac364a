"""The LAPACK of the arrays' own library, called from our extension for one matrix at a time."""
