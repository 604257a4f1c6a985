"""The steps that take one scan from its files to the output folder. The workflows only connect them."""
