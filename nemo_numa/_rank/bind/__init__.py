"""Binding this process. Start reading at `decision`, which has the rules, and then `binding`, which applies them.

`view` gathers the facts for a decision, and plans. `placer` carries a plan out through `kernel`, moves the program's
`threads`, fits its thread `pools`, and reports through `log` and `record`. `ending` stops a rank that can't be bound.
"""
