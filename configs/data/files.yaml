# Your own CoNLL-U or column files.
_target_: pmmtorch.data.load_files
name: files
train: ???
dev: null            # null holds out a tenth of the training file
test: null           # likewise
label_column: null   # counted from 0, or a CoNLL-U name such as xpos; null finds it
word_column: null
scheme: auto         # IOB2, BIOES, BILOU, BMES, or null for tags that mark no spans
seed: ${seed}        # draws the held-out sentences
