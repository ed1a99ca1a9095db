"""NumPy on a `Cloud`: axes, strays, sampling, voxels and blocks. Nothing here opens a file."""
