"""The command line: flags in, one frozen settings value and an exit status out."""
