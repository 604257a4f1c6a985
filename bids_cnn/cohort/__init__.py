"""The people of a study, with their maps, covariates, groups and families, and how they are split."""
