_target_: say_yes.examples
rows: 80
