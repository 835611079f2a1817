# about: CartPole-v1.
id: CartPole-v1
