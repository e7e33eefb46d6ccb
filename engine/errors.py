"""The exception that users see.

Messages and log records name an option by its Python keyword in backticks, as in `steps` or `device='cpu'`. The
command line rewrites these to `--steps` and `--device cpu`.
"""


class DlsmError(Exception):
    """An invalid input, option or environment. The message names the cause and the remedy."""
