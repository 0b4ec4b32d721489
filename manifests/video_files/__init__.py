"""The video files: listing them, and finding the one that an annotation names."""
