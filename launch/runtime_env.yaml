# For `ray job submit --working-dir . --runtime-env launch/runtime_env.yaml`, given in the checkout.

# Upload only the package and the TOML files, not the graphs and runs beside them.
excludes:
  - "/*"
  - "!/."
  - "!/dlsm"
  - "!/*.toml"

env_vars:
  # `ray job stop` waits this long for the checkpoint before it kills the job.
  RAY_JOB_STOP_WAIT_TIME_S: "300"
