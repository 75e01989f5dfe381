"""What all the stored runs of one case say: their sets, the claims and the sweeps."""
