"""The lower layer: the operators of torch's dispatcher."""
