# Without an address, Ray starts on this machine. Each job reserves the cores that it uses.
_target_: hydra_plugins.hydra_ray_launcher.ray_launcher.RayLauncher
ray:
  init:
    address: null
    include_dashboard: false
  remote:
    num_cpus: ${threads}
