"""The command line, the Python API and the Ray Train driver."""
