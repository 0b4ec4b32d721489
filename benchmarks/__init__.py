"""`python -m benchmarks` times each stage beside a plain script; `python -m benchmarks.scale` tries LSMDC's size."""
