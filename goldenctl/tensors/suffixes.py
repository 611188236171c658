"""The suffixes of tensor files. The command needs them before it loads NumPy."""

ARCHIVE_SUFFIXES = (".npz", ".pt", ".pth", ".safetensors")  # Such a file may hold several tensors.
