"""Many runs as one study: comparisons, sweeps and the paper's reproduction."""
