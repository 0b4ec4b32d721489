"""Where a run executes: under Luigi or Slurm, and on which cores and GPUs."""
