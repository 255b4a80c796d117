"""Who acts in a seed, apart from the guard and the faults."""
