# Slurm warns a job two minutes before its time is up. The run then saves, and is requeued.
defaults:
  - submitit_slurm

cpus_per_task: ${threads}
mem_gb: 8
signal_delay_s: 120
max_num_timeout: 100
