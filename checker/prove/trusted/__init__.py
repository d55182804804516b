"""The trusted base of `prove`. docs/proving.md says what is claimed, and in which order to read these modules."""
