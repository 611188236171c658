"""Records a NumPy function, a PyTorch function or a built-in operator as a graph."""
