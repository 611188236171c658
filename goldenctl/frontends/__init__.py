"""The three ways to get a graph: a NumPy function, a PyTorch function and a built-in operator."""
