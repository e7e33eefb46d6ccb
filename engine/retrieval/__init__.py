"""Top-k lists: candidate generators, filters, pair features and the learned ranker."""
