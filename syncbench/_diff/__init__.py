"""Two runs side by side: which sites are the same, and what changed."""
