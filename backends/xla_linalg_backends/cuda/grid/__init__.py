"""The grid tier, in which a routine is a series of launches that give a matrix several blocks."""
