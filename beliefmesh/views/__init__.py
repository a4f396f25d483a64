"""Words, tables, figures and pages. They take plain results."""
