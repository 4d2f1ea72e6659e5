"""Recording the tensors that a program computes, so that two runs can be compared."""
