"""Training and parallel tasks on Ray. Only `cluster`, `shared_storage` and `tasks` can be imported without Ray."""
