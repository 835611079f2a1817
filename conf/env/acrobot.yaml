# about: Acrobot-v1.
id: Acrobot-v1
