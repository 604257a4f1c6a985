"""Sphinx's settings. `make docs` builds the manual, and fails on any warning."""

project = "bids-cnn"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
myst_heading_anchors = 3
html_theme = "furo"
html_title = project
html_show_copyright = False
