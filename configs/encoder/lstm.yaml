# Reads the words up to the current one.
name: lstm
