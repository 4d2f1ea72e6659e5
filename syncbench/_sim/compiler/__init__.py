"""`torch.compile`. Dynamo really traces, and its graphs are run node by node on the simulated GPU."""
