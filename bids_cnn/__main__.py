import sys

from bids_cnn.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
