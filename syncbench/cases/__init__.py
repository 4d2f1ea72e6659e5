"""The reference cases: real reports of syncs, each as a problem, its variants and its checks."""
