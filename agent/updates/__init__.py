"""Update rules: the contract, the built-in ones, and how a rule is stepped through rounds."""
