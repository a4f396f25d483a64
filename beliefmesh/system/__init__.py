"""What the package needs of the operating system and of Dask."""
