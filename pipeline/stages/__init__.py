"""What each stage reads, what its key covers, and which function does its work."""
