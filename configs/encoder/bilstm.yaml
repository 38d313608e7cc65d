# Reads the whole sentence.
name: bilstm
