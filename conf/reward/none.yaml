# For a run whose terms are all named on the command line, as in reward.terms.NAME._target_=MODULE.FUNCTION.
# method=distill needs none.
terms: {}
