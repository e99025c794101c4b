"""Many instances at once: their table, the workers that solve them, and the folder of results."""
