"""A job outlives its rental: routine snapshots, packs, recoveries and moves."""
