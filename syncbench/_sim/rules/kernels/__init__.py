"""The arithmetic of operators that have only a CUDA kernel. `rules.cuda_only` says which serves which."""
