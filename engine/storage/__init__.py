"""Local and object-store files: atomic writes, manifests, locks and arrays."""
