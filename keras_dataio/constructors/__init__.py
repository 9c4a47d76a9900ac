"""The `from_*` functions. Each opens a source and hands it to `DataAdapter`."""
