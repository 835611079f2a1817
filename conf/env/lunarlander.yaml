# about: LunarLander-v3. Extra: box2d.
id: LunarLander-v3
