"""What `prove` does around the proofs: it chooses them, words their conditions, and replays counterexamples."""
