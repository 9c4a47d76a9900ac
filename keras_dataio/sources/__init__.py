"""Random access to rows, one module for each format."""
