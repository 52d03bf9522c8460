defaults:
  - sft
  - rejection
