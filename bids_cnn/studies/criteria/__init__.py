"""The rating study of Hemforth 2023: predict each anatomical criterion, and sum them."""
