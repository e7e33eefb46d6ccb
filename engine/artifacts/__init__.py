"""The files of a run: manifest, model, embeddings and log."""
