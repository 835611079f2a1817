# Defaults are in harness/config/schema.py and in the agents' and buffers' constructors.
# The order lets an agent choose its buffer and env, and an experiment choose all three.
defaults:
  - harness_defaults
  - _self_
  - buffer: uniform
  - env: cartpole
  - agent: dqn
  - tuned: null # the file for the agent and the env, once they are known
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# Hydra writes nothing: it would overwrite a used folder's files before they can be checked.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    subdir: .
  job:
    name: harness
    chdir: false
