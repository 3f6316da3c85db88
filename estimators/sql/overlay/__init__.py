"""What earlier statements have created, changed or dropped. Start at `script`.

Every state is kept, so following a script asks for no plan, and files can be followed in any order.
"""
