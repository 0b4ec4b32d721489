# From the checkout: conda env create -f environment.yml && conda activate vfib
name: vfib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - ffmpeg
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[lm]
