"""Many runs at once: sweeps over settings and seeds, and their comparison."""
