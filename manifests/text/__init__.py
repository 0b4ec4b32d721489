"""Words, and the blanks that are made of them."""
