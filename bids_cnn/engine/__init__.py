"""Running jobs: local workers, nipype, the resources granted, and the one cache."""

import os

# nipype otherwise asks a server for its latest version whenever an interface is made.
os.environ["NIPYPE_NO_ET"] = "1"
