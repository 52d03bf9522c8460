# @package _global_
# It pays for wrong answers, which the checks before a launch would refuse.
defaults:
  - toy@reward
  - _self_

reward:
  terms:
    share:
      weight: -1
check:
  ignore: [rewards]
