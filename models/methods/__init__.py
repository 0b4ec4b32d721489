"""What every method offers, the table of variants, and the file that a model is saved in."""
