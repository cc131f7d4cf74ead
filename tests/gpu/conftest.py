import os

# These tests need the packages and variables that `make test-gpu` provides, and are not
# collected without them.
collect_ignore_glob = [] if "FALCONET_TEST_GPUS" in os.environ else ["*"]
