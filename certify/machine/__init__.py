"""What a run uses of its machine: the clock, the disk and a GPU."""
