"""Running cases: each variant's counted steps, its checks, and its times."""
