"""Many runs at once: sweeps, the paper's claims, and evaluation on labelled data."""
