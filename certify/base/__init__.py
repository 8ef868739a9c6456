"""What the packages above the kernel share: heads, text, files and the time limit."""
