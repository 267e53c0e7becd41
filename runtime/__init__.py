"""Starting and supervising Flower, and the keys that it needs."""
