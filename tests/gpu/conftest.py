import os

# They need packages and settings that `make test-gpu` provides.
collect_ignore_glob = [] if "FALCONET_TEST_GPUS" in os.environ else ["*"]
