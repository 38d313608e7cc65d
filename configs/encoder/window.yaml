# Reads a fixed window around each word.
name: window
