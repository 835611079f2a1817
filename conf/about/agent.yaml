# What `list` says of each agent preset. A test holds `actions` and `needs` to the classes.
ceer:
  about: dqn with the graph's value mix and policy term.
  actions: discrete
  needs: [graph_values]
dqn:
  about: "Deep Q-learning: double, dueling, n-step."
  actions: discrete
ebu:
  about: Episodic backward update.
  actions: discrete
  needs: [episodes]
per:
  about: dqn with prioritized replay.
  actions: discrete
r2d2:
  about: Recurrent Q-learning with stored state and burn-in.
  actions: discrete
  needs: [sequences]
td3:
  about: Twin delayed deterministic policy gradients.
  actions: continuous
td3_bc:
  about: td3 with behaviour cloning, for datasets.
  actions: continuous
