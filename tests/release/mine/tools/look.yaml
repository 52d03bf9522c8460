use:
  look:
    _target_: looking.look
