# MinAtar's five games (Young and Tian 2019) with all six actions, as in most papers. Needs the minatar extra.
# dqn has its defaults, but for the network and the batch of that paper. The scores that count as 1 are those of
# Sujit et al. (2023), whose DQN reaches 0.23 to 0.88 of them in 5 million steps.
version: 2
looks: [2]
budget: 1  # tuning with --budget 5 takes six times as long

common:
  env: minatar
  env.num: 4
  steps: 250000
  seeds: 4  # in a block. Ten blocks keep two cores busy to the end, or ten
  agent: {name: dqn, hidden: [128]}
  train: {batch_size: 32, learning_starts: 5000}
  eval: {episodes: 10, final_episodes: 10}
  log.every: 5100  # the first row comes 25 updates in, and shows whether shipped results still hold
  checkpoint: {every: 50000, keep: 1}

tasks:
  asterix: {env.id: MinAtar/Asterix-v0, scores: [0, 25]}
  breakout: {env.id: MinAtar/Breakout-v0, scores: [0, 20]}
  freeway: {env.id: MinAtar/Freeway-v0, scores: [0, 60], eval: {episodes: 2, final_episodes: 2}}
  seaquest: {env.id: MinAtar/Seaquest-v0, scores: [0, 25]}
  invaders: {env.id: MinAtar/SpaceInvaders-v0, scores: [0, 200]}
