# about: Flip 15 bits to match a goal.
id: harness/BitFlip-v0
