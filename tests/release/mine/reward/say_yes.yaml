judge:
  _target_: say_yes.starts_with_answer
terms:
  share:
    _target_: say_yes.share_of_answer
