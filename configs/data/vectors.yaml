# Your own sequences of vectors: CSV, TSV, .npy or .npz. data=PATH chooses this for a file of numbers.
_target_: pmmtorch.data.load_vectors
name: vectors
train: ???              # a file, a folder of recordings, or a folder of splits
dev: null               # null holds out a tenth of the training set
test: null              # likewise
label_column: null      # counted from 0, or the name of a column or an array; null finds it
feature_columns: null   # a list of those; null takes the rest, but for times and row numbers
sequence_column: null   # a sequence starts where this changes
piece_length: 64        # training by gradient cuts sequences into pieces of at most this many steps
seed: ${seed}           # draws what is held out
unlabelled: null        # more to learn from, without tags: a file, or rest for what train_size leaves out
